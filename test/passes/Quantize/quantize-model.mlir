// DEFINE: %{vnni} = --df-set-target='triple=x86_64-linux-gnu cpu=znver4'
// RUN: dropforge-opt %s %{vnni} --df-quantize-model | FileCheck %s --check-prefixes=CHECK,INT8
// RUN: dropforge-opt %s %{vnni} --df-quantize-model=bits=4 | FileCheck %s --check-prefixes=CHECK,INT4
// RUN: dropforge-opt %s --df-quantize-model | FileCheck %s --check-prefix=AVX2

!x = tensor<2x64xf32>
!w = tensor<64x64xf32>

// The scale is the largest weight over 127, or over 64 where `pmaddubsw` must not saturate, or over
// -8 for 4 bits.
// CHECK-LABEL: func @matmul
// INT8-SAME:     df.left_in_float = [], df.quantized = "1 matmul to int8"
// INT8:          %[[CODES:.+]] = df.constant {{.*}} : tensor<64x64xi8>
// INT8-NEXT:     %[[SCALE:.+]] = df.constant dense<2.000000e+00> : tensor<1x64xf32>
// INT8:          %[[W:.+]] = df.dequantize %[[CODES]], %[[SCALE]]
// INT8:          df.quantize %arg0, {{.*}} tensor<2x1xf32>, tensor<2x1xui8>)
// INT4-SAME:     df.quantized = "1 matmul to int4"
// INT4:          %[[CODES:.+]] = df.constant dense_resource<[[NIBBLES:.+]]> : tensor<64x64xi4>
// INT4-NEXT:     %[[SCALE:.+]] = df.constant dense_resource<[[SCALES:.+]]> : tensor<2x64xbf16>
// INT4:          %[[W:.+]] = df.dequantize %[[CODES]], %[[SCALE]], %{{.*}} block 32 axis 0
// INT4:          df.quantize_blocks %arg0 block 32 : {{.*}} -> tensor<2x64xi8>, tensor<2x2xf32>
// INT4-NEXT:     df.constant dense<0> : tensor<i8>
// CHECK-NEXT:    %[[X:.+]] = df.dequantize
// CHECK-NEXT:    df.matmul %[[X]], %[[W]]
// AVX2:          df.quantized = "1 matmul to int8 (weights of 7 bits)"
// AVX2:          df.constant dense<3.968750e+00> : tensor<1x64xf32>
func.func @matmul(%x: !x) -> !x {
  %w = df.constant dense<254.0> : !w
  %y = df.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// Each image has a scale, and all share the zero point that pads them.
// CHECK-LABEL: func @convolution
// CHECK-SAME:    df.quantized = "1 convolution to int8"
// CHECK:         df.dequantize {{.*}} : (tensor<3x64x64xi8>, tensor<1x1x64xf32>, tensor<i8>)
// CHECK:         df.quantize %arg0, {{.*}} tensor<2x1x1xf32>, tensor<ui8>)
func.func @convolution(%x: tensor<2x9x64xf32>) -> tensor<2x9x64xf32> {
  %w = df.constant dense<1.0> : tensor<3x64x64xf32>
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<2x9x64xf32>, tensor<3x64x64xf32>) -> tensor<2x9x64xf32>
  return %y : tensor<2x9x64xf32>
}

// CHECK-LABEL: func @only_the_large_table
// CHECK-SAME:    df.quantized = "1 table to int8"
// CHECK:         df.dequantize {{.*}} : (tensor<4096x256xi8>, tensor<4096x1xf32>, tensor<i8>)
// CHECK-NOT:     df.dequantize
func.func @only_the_large_table(%i: tensor<2xi64>) -> (tensor<2x256xf32>, tensor<2x256xf32>) {
  %words = df.constant dense<1.0> : tensor<4096x256xf32>
  %a = df.gather %words[%i] axis 0 : (tensor<4096x256xf32>, tensor<2xi64>) -> tensor<2x256xf32>
  %positions = df.constant dense<1.0> : tensor<512x256xf32>
  %b = df.gather %positions[%i] axis 0 : (tensor<512x256xf32>, tensor<2xi64>) -> tensor<2x256xf32>
  return %a, %b : tensor<2x256xf32>, tensor<2x256xf32>
}

// CHECK-LABEL: func @left_in_float
// CHECK-SAME:    its right operand is not a constant
// CHECK-SAME:    its weights are not all finite
// CHECK-SAME:    it is too small: it has 4032 weights and a reduction depth of 64, and needs 4096 and 32
// CHECK-SAME:    df.quantized = "nothing"
// CHECK-NOT:     quantize
func.func @left_in_float(%x: !x, %unknown: !w) -> tensor<2x63xf32> {
  %a = df.matmul %x, %unknown : (!x, !w) -> !x
  %infinite = df.constant dense<0x7F800000> : !w
  %b = df.matmul %a, %infinite : (!x, !w) -> !x
  %small = df.constant dense<1.0> : tensor<64x63xf32>
  %c = df.matmul %b, %small : (!x, tensor<64x63xf32>) -> tensor<2x63xf32>
  return %c : tensor<2x63xf32>
}

// The matmul's codes of 4 bits are all -8, and its scales are -31.75, which is C1FE in bfloat16.
// INT4: [[NIBBLES]]: "0x01000000{{(08)+}}"
// INT4: [[SCALES]]: "0x02000000{{(FEC1)+}}"
