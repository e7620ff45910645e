// RUN: dropforge-opt %s --df-call-libraries --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4x3xf32>, %b: tensor<1x3x8xf32>) {
  // expected-error @+1 {{its operand is packed for a CPU}}
  %y = df.matmul %a, %b {packed}
      : (tensor<4x3xf32>, tensor<1x3x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<2x9x4xf32>, %b: tensor<1x1x12x8xf32>) {
  // expected-error @+1 {{its filter is packed for a CPU}}
  %y = df.conv %a, %b <size [3] stride [1] dilation [1] low [0] high [0]> groups 1 {packed}
      : (tensor<2x9x4xf32>, tensor<1x1x12x8xf32>) -> tensor<2x7x8xf32>
  return
}

// -----

func.func @f(%a: tensor<2x9x4xf32>, %b: tensor<2x7x6xf32>) {
  // expected-error @+1 {{its sum is split for a CPU}}
  %y = df.filter_gradient %a, %b <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<2x7x6xf32>) -> tensor<2x3x4x6xf32>
  return
}

// -----

func.func @f(%a: tensor<1x2x2x2x2x1xf32>, %b: tensor<2x2x2x2x1x1xf32>) {
  // expected-error @+1 {{cuDNN convolves up to 3 spatial axes, but this has 4}}
  %y = df.conv %a, %b <size [2, 2, 2, 2] stride [1, 1, 1, 1] dilation [1, 1, 1, 1]
      low [0, 0, 0, 0] high [0, 0, 0, 0]> groups 1
      : (tensor<1x2x2x2x2x1xf32>, tensor<2x2x2x2x1x1xf32>) -> tensor<1x1x1x1x1x1xf32>
  return
}
