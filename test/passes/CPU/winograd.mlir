// RUN: dropforge-opt %s --df-winograd | FileCheck %s

// CHECK-LABEL: func @large_tiles
// CHECK:       %[[TAPS:.*]] = df.pack
// CHECK:       df.winograd_input %arg0 {{.*}} stride 4 low [1, 1] {{.*}} -> tensor<1x7x7x36x128xf32>
// CHECK:       df.winograd_input
// CHECK:       df.conv {{.*}} packed {{.*}} groups 36
// CHECK:       df.winograd_output {{.*}} or %arg0, %[[TAPS]] low [1, 1] {{.*}} -> tensor<1x28x28x128xf32>
func.func @large_tiles(%x: tensor<1x28x28x128xf32>) {
  %w = df.constant dense<1.0> : tensor<3x3x128x128xf32>
  %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
      : (tensor<1x28x28x128xf32>, tensor<3x3x128x128xf32>) -> tensor<1x28x28x128xf32>
  return
}

// Few pixels cannot pay for reading a filter four times the size.
// CHECK-LABEL: func @small_tiles
// CHECK:       df.winograd_input %arg0 {{.*}} stride 2
func.func @small_tiles(%x: tensor<1x7x7x512xf32>) {
  %w = df.constant dense<1.0> : tensor<3x3x512x512xf32>
  %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
      : (tensor<1x7x7x512xf32>, tensor<3x3x512x512xf32>) -> tensor<1x7x7x512xf32>
  return
}

// CHECK-LABEL: func @training
// CHECK:       df.winograd_conv %arg0
// CHECK:       df.filter_gradient {{.*}} groups 36
// CHECK:       df.winograd_output {{.*}} or filter_gradient %arg0, {{.*}} -> tensor<64x3x3x64xf32>
func.func @training(%x: tensor<8x56x56x64xf32>, %w: tensor<3x3x64x64xf32>) {
  %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
      : (tensor<8x56x56x64xf32>, tensor<3x3x64x64xf32>) -> tensor<8x56x56x64xf32>
  %dw = df.filter_gradient %x, %y <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
      : (tensor<8x56x56x64xf32>, tensor<8x56x56x64xf32>) -> tensor<1x3x3x64x64xf32>
  return
}

// CHECK-LABEL: func @direct
// CHECK-NOT:   df.winograd
func.func @direct(%image: tensor<1x56x56x3xf32>, %few: tensor<3x3x3x64xf32>,
                  %x: tensor<8x56x56x64xf32>, %w: tensor<3x3x64x64xf32>) {
  %stem = df.conv %image, %few <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
      : (tensor<1x56x56x3xf32>, tensor<3x3x3x64xf32>) -> tensor<1x56x56x64xf32>
  %sums = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1 exact
      : (tensor<8x56x56x64xf32>, tensor<3x3x64x64xf32>) -> tensor<8x56x56x64xf32>
  return
}
