// RUN: dropforge-opt %s --df-expand-quantization | FileCheck %s --check-prefixes=CHECK,KERNELS
// RUN: dropforge-opt %s --df-expand-quantization=integer-kernels=false | FileCheck %s --check-prefixes=CHECK,FLOATS
// RUN: dropforge-opt %s --df-set-target=gpu=sm_90 --df-expand-quantization | FileCheck %s --check-prefixes=CHECK,FLOATS
// RUN: dropforge-opt %s --df-expand-quantization=if-training | FileCheck %s --check-prefix=NOT-TRAINING

// NOT-TRAINING: df.quantize
// NOT-TRAINING: df.dequantize

// CHECK-LABEL: func @conversions
// CHECK:         %[[QUOTIENT:.+]] = df.binary div %arg0
// CHECK:         %[[CODES:.+]] = df.round_saturate %[[QUOTIENT]]
// CHECK:         %[[WIDE:.+]] = df.cast %[[CODES]]
// CHECK:         %[[CENTRED:.+]] = df.binary sub %[[WIDE]]
// CHECK:         df.binary mul %[[CENTRED]]
func.func @conversions(%x: tensor<4xf32>, %scale: tensor<f32>, %zero: tensor<ui8>) -> tensor<4xf32> {
  %q = df.quantize %x, %scale, %zero : (tensor<4xf32>, tensor<f32>, tensor<ui8>) -> tensor<4xui8>
  %y = df.dequantize %q, %scale, %zero : (tensor<4xui8>, tensor<f32>, tensor<ui8>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// The last block is short, and a zero point of 0 is not subtracted.
// CHECK-LABEL: func @blocks
// CHECK-NOT:     df.binary sub
// CHECK:         df.broadcast {{.*}} -> tensor<2x16xf32>
// CHECK:         %[[SCALES:.+]] = df.slice {{.*}} tensor<32xf32> -> tensor<20xf32>
// CHECK-NEXT:    df.binary mul %{{.*}}, %[[SCALES]]
func.func @blocks(%q: tensor<20xi4>, %scale: tensor<2xf32>) -> tensor<20xf32> {
  %zero = df.constant dense<0> : tensor<i4>
  %y = df.dequantize %q, %scale, %zero block 16 axis 0 : (tensor<20xi4>, tensor<2xf32>, tensor<i4>) -> tensor<20xf32>
  return %y : tensor<20xf32>
}

// A float32 holds the sum of 2^24 / (255 * 128) = 514 terms.
// CHECK-LABEL:    func @longest_single_part
// KERNELS-NEXT:     df.matmul %arg0, %arg1
// FLOATS:           df.matmul {{.*}} exact : (tensor<2x514xf32>,
func.func @longest_single_part(%x: tensor<2x514xui8>, %w: tensor<514x4xi8>) -> tensor<2x4xi32> {
  %y = df.matmul %x, %w : (tensor<2x514xui8>, tensor<514x4xi8>) -> tensor<2x4xi32>
  return %y : tensor<2x4xi32>
}

// CHECK-LABEL:    func @two_parts
// FLOATS:           df.matmul {{.*}} exact : (tensor<2x257xf32>,
// FLOATS:           df.matmul {{.*}} exact : (tensor<2x258xf32>,
// FLOATS:           df.binary add {{.*}} : tensor<2x4xi32>
func.func @two_parts(%x: tensor<2x515xui8>, %w: tensor<515x4xi8>) -> tensor<2x4xi32> {
  %y = df.matmul %x, %w : (tensor<2x515xui8>, tensor<515x4xi8>) -> tensor<2x4xi32>
  return %y : tensor<2x4xi32>
}

// Floats are padded with zeros, so the image is shifted, and the filter's sums correct for that.
// CHECK-LABEL:    func @padded
// KERNELS-NEXT:     df.conv %arg0, %arg1 pad %arg2
// FLOATS:           %[[SHIFTED:.+]] = df.binary sub
// FLOATS:           df.conv %[[SHIFTED]], %{{[^ ]+}} <size {{.*}} exact
// FLOATS:           df.reduce sum {{.*}} axes [0, 1]
// FLOATS:           df.binary add
func.func @padded(%x: tensor<1x5x4xui8>, %w: tensor<3x4x4xi8>, %zero: tensor<ui8>) -> tensor<1x5x4xi32> {
  %y = df.conv %x, %w pad %zero <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x5x4xui8>, tensor<3x4x4xi8> pad tensor<ui8>) -> tensor<1x5x4xi32>
  return %y : tensor<1x5x4xi32>
}

!x = tensor<2x?xui8, #df.dims<2, k>>
!w = tensor<?x4xi8, #df.dims<k, 4>>

// CHECK-LABEL: func @symbolic_depth
// CHECK:         df.matmul {{.*}} exact : {{.*}} -> tensor<2x4xf64>
func.func @symbolic_depth(%x: !x, %w: !w) -> tensor<2x4xi32> {
  %y = df.matmul %x, %w : (!x, !w) -> tensor<2x4xi32>
  return %y : tensor<2x4xi32>
}

// CHECK-LABEL: func @activations_in_blocks
// KERNELS-NEXT:  df.quantize_blocks
// FLOATS:        df.reduce max
// FLOATS:        df.round_saturate
// FLOATS:        df.reduce sum
func.func @activations_in_blocks(%x: tensor<3x64xf32>) -> (tensor<3x64xi8>, tensor<3x2xf32>) {
  %q, %scale, %sum = df.quantize_blocks %x block 32 : tensor<3x64xf32> -> tensor<3x64xi8>, tensor<3x2xf32>
  return %q, %sum : tensor<3x64xi8>, tensor<3x2xf32>
}
