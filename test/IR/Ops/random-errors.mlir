// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>, %p: tensor<f32>, %k: !df.key) {
  // expected-error @below {{axis 2 is outside a tensor of rank 1}}
  %y:2 = df.dropout %x, %p, %k site 0 axes [2] : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %k: !df.key) {
  %p = df.constant dense<1.5> : tensor<f32>
  // expected-error @below {{the ratio must be in [0, 1), but is 1.5}}
  %y:2 = df.dropout %x, %p, %k site 0 : tensor<4xf32>
  return
}
