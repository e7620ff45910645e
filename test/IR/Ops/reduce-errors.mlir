// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @below {{needs ascending axes, but has [1, 0]}}
  %y = df.reduce sum %x axes [1, 0] : tensor<2x2xf32> -> tensor<1x1xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{needs at least one axis}}
  %y = df.reduce sum %x axes [] : tensor<2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @cumulate(%x: tensor<4xf32>) {
  // expected-error @below {{takes only a sum or a product}}
  %y = df.cumulate max %x axis 0 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<3x4xf32>) {
  // expected-error @below {{result must have shape [2, 3], but has [3, 2]}}
  %y = df.extremes %x : tensor<3x4xf32> -> tensor<3x2xf32>
  return
}
