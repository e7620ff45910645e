// RUN: dropforge-opt %s --df-fuse-quantization | FileCheck %s
// RUN: dropforge-opt %s --df-set-target='triple=aarch64-linux-gnu cpu=generic' --df-fuse-quantization \
// RUN:   | FileCheck %s --check-prefix=NEON

!s = tensor<f32>
!z = tensor<ui8>

// CHECK-LABEL: func @cancels_across_a_pool_and_a_reshape
// CHECK-NEXT:    %[[POOLED:.+]] = df.pool max %arg0
// CHECK-NEXT:    %[[FLAT:.+]] = df.reshape %[[POOLED]]
// CHECK-NEXT:    return %[[FLAT]]
func.func @cancels_across_a_pool_and_a_reshape(%q: tensor<1x4x3xui8>) -> tensor<6xui8> {
  %scale = df.constant dense<0.5> : !s
  %zero = df.constant dense<3> : !z
  %x = df.dequantize %q, %scale, %zero : (tensor<1x4x3xui8>, !s, !z) -> tensor<1x4x3xf32>
  %p = df.pool max %x <size [2] stride [2] dilation [1] low [0] high [0]> : tensor<1x4x3xf32> -> tensor<1x2x3xf32>
  %flat = df.reshape %p : tensor<1x2x3xf32> -> tensor<6xf32>
  %y = df.quantize %flat, %scale, %zero : (tensor<6xf32>, !s, !z) -> tensor<6xui8>
  return %y : tensor<6xui8>
}

// CHECK-LABEL: func @a_negative_scale_reverses_the_order
// CHECK:         df.dequantize %arg0
// CHECK-NEXT:    df.pool max
func.func @a_negative_scale_reverses_the_order(%q: tensor<1x4x3xui8>, %zero: !z) -> tensor<1x2x3xf32> {
  %scale = df.constant dense<-0.5> : !s
  %x = df.dequantize %q, %scale, %zero : (tensor<1x4x3xui8>, !s, !z) -> tensor<1x4x3xf32>
  %y = df.pool max %x <size [2] stride [2] dilation [1] low [0] high [0]> : tensor<1x4x3xf32> -> tensor<1x2x3xf32>
  return %y : tensor<1x2x3xf32>
}

// CHECK-LABEL: func @another_zero_point_does_not_cancel
// CHECK:         df.dequantize %arg0
// CHECK-NEXT:    df.quantize
func.func @another_zero_point_does_not_cancel(%q: tensor<4xui8>) -> tensor<4xui8> {
  %scale = df.constant dense<0.5> : !s
  %zero = df.constant dense<3> : !z
  %other = df.constant dense<4> : !z
  %x = df.dequantize %q, %scale, %zero : (tensor<4xui8>, !s, !z) -> tensor<4xf32>
  %y = df.quantize %x, %scale, %other : (tensor<4xf32>, !s, !z) -> tensor<4xui8>
  return %y : tensor<4xui8>
}

// CHECK-LABEL: func @blocks_follow_a_transpose
// CHECK-DAG:     %[[SCALE:.+]] = df.transpose %arg1
// CHECK-DAG:     %[[CODES:.+]] = df.transpose %arg0
// CHECK:         df.dequantize %[[CODES]], %[[SCALE]], %arg2 block 16 axis 0
func.func @blocks_follow_a_transpose(%q: tensor<3x32xui8>, %scale: tensor<3x2xf32>, %zero: !z) -> tensor<32x3xf32> {
  %x = df.dequantize %q, %scale, %zero block 16 axis 1 : (tensor<3x32xui8>, tensor<3x2xf32>, !z) -> tensor<3x32xf32>
  %y = df.transpose %x [1, 0] : tensor<3x32xf32> -> tensor<32x3xf32>
  return %y : tensor<32x3xf32>
}

// CHECK-LABEL: func @a_gather_picks_scales_too
// CHECK-DAG:     %[[SCALE:.+]] = df.gather %arg1[%arg3]
// CHECK-DAG:     %[[CODES:.+]] = df.gather %arg0[%arg3]
// CHECK:         df.dequantize %[[CODES]], %[[SCALE]], %arg2
func.func @a_gather_picks_scales_too(%q: tensor<9x4xui8>, %scale: tensor<9x1xf32>, %zero: !z, %i: tensor<2xi64>)
    -> tensor<2x4xf32> {
  %table = df.dequantize %q, %scale, %zero : (tensor<9x4xui8>, tensor<9x1xf32>, !z) -> tensor<9x4xf32>
  %y = df.gather %table[%i] axis 0 : (tensor<9x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func @a_reshape_would_mix_the_rows
// CHECK-NEXT:    df.dequantize %arg0
// CHECK-NEXT:    df.reshape
func.func @a_reshape_would_mix_the_rows(%q: tensor<2x3xui8>, %scale: tensor<2x1xf32>, %zero: !z) -> tensor<6xf32> {
  %x = df.dequantize %q, %scale, %zero : (tensor<2x3xui8>, tensor<2x1xf32>, !z) -> tensor<2x3xf32>
  %y = df.reshape %x : tensor<2x3xf32> -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// Codes that are only dequantised get the signedness that the target multiplies.
// CHECK-LABEL: func @signedness
// CHECK:         df.constant dense<125> : tensor<ui8>
// CHECK:         df.quantize {{.*}} -> tensor<4xui8>
// NEON-LABEL:  func @signedness
// NEON:          df.quantize {{.*}} -> tensor<4xi8>
func.func @signedness(%x: tensor<4xf32>, %scale: !s) -> tensor<4xf32> {
  %zero = df.constant dense<-3> : tensor<i8>
  %q = df.quantize %x, %scale, %zero : (tensor<4xf32>, !s, tensor<i8>) -> tensor<4xi8>
  %y = df.dequantize %q, %scale, %zero : (tensor<4xi8>, !s, tensor<i8>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
