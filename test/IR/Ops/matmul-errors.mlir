// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{rhs must have shape [3, 3], but has [2, 3]}}
  %y = df.matmul %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4x20xf32>) {
  // expected-error @below {{result must have shape [2, 4, 16], but has [1, 4, 16]}}
  %y = df.pack %x : tensor<4x20xf32> -> tensor<1x4x16xf32>
  return
}

// -----

func.func @f(%x: tensor<4x20xf32>) {
  // expected-error @below {{micro-panels must have a static, positive width}}
  %y = df.pack %x : tensor<4x20xf32> -> tensor<1x4x0xf32>
  return
}
