// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<1x8x8x3xf32>) {
  // expected-error @below {{the tiles must have shape [1, 4, 4, 4, 3]}}
  %v = df.winograd_input %x by dense<1.0> : tensor<2x2xf64> stride 2 low [0, 0]
      : tensor<1x8x8x3xf32> -> tensor<1x4x4x9x3xf32>
  return
}

// -----

func.func @f(%v: tensor<1x4x4x4x3xf32>, %x: tensor<1x9x8x3xf32>, %w: tensor<1x1x3x8xf32>) {
  // expected-error @below {{the tiles must have shape [1, 5, 4, 4, 3]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<2x2xf64> or %x, %w low [0, 0]
      : (tensor<1x4x4x4x3xf32>, tensor<1x9x8x3xf32>, tensor<1x1x3x8xf32>) -> tensor<1x9x8x3xf32>
  return
}

// -----

func.func @f(%v: tensor<1x4x4x16x8xf32>, %x: tensor<1x8x8x3xf32>, %w: tensor<9x1x4x8xf32>) {
  // expected-error @below {{the taps must have shape [9, 1, 3, 8]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<2x4xf64> or %x, %w low [1, 1]
      : (tensor<1x4x4x16x8xf32>, tensor<1x8x8x3xf32>, tensor<9x1x4x8xf32>) -> tensor<1x8x8x8xf32>
  return
}

// -----

func.func @f(%v: tensor<3x1x1x16x8xf32>, %x: tensor<1x8x8x3xf32>) {
  // expected-error @below {{the gradient must have shape [1, 8, 8, 8]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<3x4xf64> or filter_gradient %x, %x low [1, 1]
      : (tensor<3x1x1x16x8xf32>, tensor<1x8x8x3xf32>, tensor<1x8x8x3xf32>) -> tensor<3x3x3x8xf32>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>, %w: tensor<16x1x3x8xf32>) {
  // expected-error @below {{needs a forward matrix of 4 by 4}}
  %y = df.winograd_conv %x, %w by dense<1.0> : tensor<4x3xf64> and dense<1.0> : tensor<2x4xf64>
      or %w low [1, 1]
      : (tensor<1x8x8x3xf32>, tensor<16x1x3x8xf32>, tensor<16x1x3x8xf32>) -> tensor<1x8x8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>) {
  // expected-error @below {{needs a matrix with some rows and columns}}
  %v = df.winograd_input %x by dense<1.0> : tensor<2xf64> stride 2 low [0, 0]
      : tensor<1x8x8x3xf32> -> tensor<1x4x4x4x3xf32>
  return
}
