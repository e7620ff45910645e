// RUN: dropforge-opt %s --df-decompose | FileCheck %s

// Even positions read one tap of three, and odd ones the other two.
// CHECK-LABEL: func @phases
// CHECK:       %[[EVEN:.*]] = df.conv {{.*}} <size [1] stride [1] dilation [1] low [0] high [0]>
// CHECK:       %[[ODD:.*]] = df.conv {{.*}} <size [2] stride [1] dilation [1] low [0] high [1]>
// CHECK:       df.concat
// CHECK-NOT:   df.conv
func.func @phases(%y: tensor<1x4x5xf32>, %w: tensor<3x64x5xf32>) -> tensor<1x8x64xf32> {
  %x = df.conv_transpose %y, %w <size [3] stride [2] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x4x5xf32>, tensor<3x64x5xf32>) -> tensor<1x8x64xf32>
  return %x : tensor<1x8x64xf32>
}

// Phases of two channels would each fill little of a vector, so one convolution computes both.
// CHECK-LABEL: func @merged
// CHECK:       df.conv {{.*}} -> tensor<1x5x4xf32>
// CHECK-NOT:   df.conv
func.func @merged(%y: tensor<1x4x5xf32>, %w: tensor<4x2x5xf32>) -> tensor<1x8x2xf32> {
  %x = df.conv_transpose %y, %w <size [4] stride [2] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x4x5xf32>, tensor<4x2x5xf32>) -> tensor<1x8x2xf32>
  return %x : tensor<1x8x2xf32>
}

// CHECK-LABEL:   func @batch
// CHECK-COUNT-2: df.reduce mean {{.*}} axes [0]
// CHECK-NOT:     df.batch_norm_training
func.func @batch(%x: tensor<4x8xf32>, %s: tensor<8xf32>) -> tensor<4x8xf32> {
  %y, %mean, %variance = df.batch_norm_training %x, %s, %s epsilon 1.0e-5 : tensor<4x8xf32>, tensor<8xf32>
  return %y : tensor<4x8xf32>
}

// CHECK-LABEL: func @detach
// CHECK-NEXT:  return %arg0
func.func @detach(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = df.detach %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @ops_with_a_kernel_stay
// CHECK-NEXT:  df.layer_norm
// CHECK-NEXT:  df.conv %
// CHECK-NEXT:  return
func.func @ops_with_a_kernel_stay(%x: tensor<1x8x2xf32>, %w: tensor<3x2x5xf32>) -> tensor<1x4x5xf32> {
  %n = df.layer_norm %x epsilon 1.0e-5 : tensor<1x8x2xf32>
  %y = df.conv %n, %w <size [3] stride [2] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x8x2xf32>, tensor<3x2x5xf32>) -> tensor<1x4x5xf32>
  return %y : tensor<1x4x5xf32>
}
