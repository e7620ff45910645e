// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<1x5x4xf32>, %w: tensor<3x4x4xf32>) {
  // expected-error @below {{3 groups must divide 4 input and 4 output channels}}
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [0] high [0]> groups 3
      : (tensor<1x5x4xf32>, tensor<3x4x4xf32>) -> tensor<1x3x4xf32>
  return
}
