// RUN: dropforge-opt %s --df-fuse-quantization --df-fold-constants | FileCheck %s

!s = tensor<f32>
!x = tensor<2x2xf32>
!u = tensor<2x2xui8>
!w = tensor<2x2xi8>

// The offset is the bias minus 3 times each column's sum: 100 - 3 * 4 and 200 - 3 * 6. The one
// scale that is left is 0.5 * 0.25 / 2.
// CHECK-LABEL: func @layer
// CHECK:         %[[SUMS:.+]] = df.matmul %arg0, {{.*}} -> tensor<2x2xi32>
// CHECK:         df.constant dense<[88, 182]>
// CHECK:         df.binary add %[[SUMS]], %{{.*}} : tensor<2x2xi32>
// CHECK:         df.constant dense<6.250000e-02>
// CHECK-NOT:     {{quantize|div}}
// CHECK:         df.round_saturate
func.func @layer(%q: !u) -> !u {
  %zero = df.constant dense<3> : tensor<ui8>
  %scale = df.constant dense<0.5> : !s
  %x = df.dequantize %q, %scale, %zero : (!u, !s, tensor<ui8>) -> !x
  %w_codes = df.constant dense<[[1, 2], [3, 4]]> : !w
  %w_scale = df.constant dense<0.25> : !s
  %w_zero = df.constant dense<0> : tensor<i8>
  %w = df.dequantize %w_codes, %w_scale, %w_zero : (!w, !s, tensor<i8>) -> !x
  %b_codes = df.constant dense<[100, 200]> : tensor<2xi32>
  %b_scale = df.constant dense<0.125> : !s
  %b_zero = df.constant dense<0> : tensor<i32>
  %b = df.dequantize %b_codes, %b_scale, %b_zero : (tensor<2xi32>, !s, tensor<i32>) -> tensor<2xf32>
  %p = df.matmul %x, %w : (!x, !x) -> !x
  %bias = df.broadcast %b : tensor<2xf32> -> !x
  %sum = df.binary add %p, %bias : !x
  %relu = df.unary relu %sum : !x
  %y_scale = df.constant dense<2.0> : !s
  %y = df.quantize %relu, %y_scale, %zero : (!x, !s, tensor<ui8>) -> !u
  return %y : !u
}

// CHECK-LABEL: func @a_bias_of_another_scale_is_added_in_float
// CHECK:         df.matmul %arg0, {{.*}} -> tensor<2x2xi32>
// CHECK-NOT:     df.binary add
// CHECK:         df.binary add {{.*}} : tensor<2x2xf32>
func.func @a_bias_of_another_scale_is_added_in_float(%q: !w) -> !x {
  %zero = df.constant dense<0> : tensor<i8>
  %scale = df.constant dense<0.5> : !s
  %x = df.dequantize %q, %scale, %zero : (!w, !s, tensor<i8>) -> !x
  %w_codes = df.constant dense<[[1, 2], [3, 4]]> : !w
  %w = df.dequantize %w_codes, %scale, %zero : (!w, !s, tensor<i8>) -> !x
  %b_codes = df.constant dense<[100, 200]> : tensor<2xi32>
  %b_zero = df.constant dense<0> : tensor<i32>
  %b = df.dequantize %b_codes, %scale, %b_zero : (tensor<2xi32>, !s, tensor<i32>) -> tensor<2xf32>
  %p = df.matmul %x, %w : (!x, !x) -> !x
  %bias = df.broadcast %b : tensor<2xf32> -> !x
  %y = df.binary add %p, %bias : !x
  return %y : !x
}

// The image is padded with its zero point, and the weights lose theirs.
// CHECK-LABEL: func @convolution
// CHECK:         df.constant dense<-28> : tensor<{{.*}}i8>
// CHECK:         df.conv %arg0, %{{.+}} pad %arg2 {{.*}} -> tensor<1x4x2xi32>
func.func @convolution(%q: tensor<1x4x2xui8>, %scale: !s, %zero: tensor<ui8>) -> tensor<1x4x2xf32> {
  %x = df.dequantize %q, %scale, %zero : (tensor<1x4x2xui8>, !s, tensor<ui8>) -> tensor<1x4x2xf32>
  %w_codes = df.constant dense<100> : tensor<3x2x2xui8>
  %w_zero = df.constant dense<128> : tensor<ui8>
  %w = df.dequantize %w_codes, %scale, %w_zero : (tensor<3x2x2xui8>, !s, tensor<ui8>) -> tensor<3x2x2xf32>
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x4x2xf32>, tensor<3x2x2xf32>) -> tensor<1x4x2xf32>
  return %y : tensor<1x4x2xf32>
}

// A scale that varies along K cannot be taken out of the sum, so only the weights stay codes.
// CHECK-LABEL: func @widened_weights
// CHECK:         %[[X:.+]] = df.dequantize %arg0
// CHECK:         %[[SUMS:.+]] = df.matmul %[[X]], %{{.*}} : (tensor<2x2xf32>, tensor<2x2xi8>)
// CHECK:         df.binary mul %[[SUMS]]
func.func @widened_weights(%q: !w, %scales: tensor<1x2xf32>) -> !x {
  %zero = df.constant dense<0> : tensor<i8>
  %x = df.dequantize %q, %scales, %zero : (!w, tensor<1x2xf32>, tensor<i8>) -> !x
  %codes = df.constant dense<[[1, 2], [3, 4]]> : !w
  %w = df.dequantize %codes, %scales, %zero : (!w, tensor<1x2xf32>, tensor<i8>) -> !x
  %y = df.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// Signed codes of 4 bits become unsigned, which adds 8 to them and to their zero point.
// CHECK-LABEL: func @blocks_by_floats
// CHECK-DAG:     df.constant dense<5> : tensor<{{.*}}ui4>
// CHECK-DAG:     %[[ZERO:.+]] = df.constant dense<8> : tensor<ui4>
// CHECK:         df.block_matmul %arg0, %{{.+}}, %arg1, %[[ZERO]] block 16
func.func @blocks_by_floats(%x: tensor<2x32xf32>, %scales: !x) -> !x {
  %codes = df.constant dense<-3> : tensor<32x2xi4>
  %zero = df.constant dense<0> : tensor<i4>
  %w = df.dequantize %codes, %scales, %zero block 16 axis 0 : (tensor<32x2xi4>, !x, tensor<i4>) -> tensor<32x2xf32>
  %y = df.matmul %x, %w : (tensor<2x32xf32>, tensor<32x2xf32>) -> !x
  return %y : !x
}

// CHECK-LABEL: func @blocks_by_blocks
// CHECK:         df.reduce sum {{.*}} tensor<2x2x16xi32> -> tensor<2x2x1xi32>
// CHECK:         %[[SUMS:.+]] = df.binary mul %{{.*}}, %arg1
// CHECK:         df.block_matmul %arg0, %{{.*}}, %arg2, %arg3, %arg1, %[[SUMS]] block 16
func.func @blocks_by_blocks(%q: tensor<2x32xi8>, %x_scales: !x, %w_scales: !x, %w_zero: tensor<ui4>) -> !x {
  %zero = df.constant dense<0> : tensor<i8>
  %x = df.dequantize %q, %x_scales, %zero block 16 axis 1 : (tensor<2x32xi8>, !x, tensor<i8>) -> tensor<2x32xf32>
  %codes = df.constant dense<5> : tensor<32x2xui4>
  %w = df.dequantize %codes, %w_scales, %w_zero block 16 axis 0
      : (tensor<32x2xui4>, !x, tensor<ui4>) -> tensor<32x2xf32>
  %y = df.matmul %x, %w : (tensor<2x32xf32>, tensor<32x2xf32>) -> !x
  return %y : !x
}

// Float weights that the file quantises are rounded now, with ties to even and saturation.
// CHECK-LABEL:    func @trained_with_quantization
// CHECK{LITERAL}:   df.constant dense<[[0, 2], [-2, 127]]> : tensor<2x2xi8>
// CHECK:            df.matmul %arg0, %{{.*}} : (tensor<2x2xf32>, tensor<2x2xi8>)
func.func @trained_with_quantization(%x: !x) -> !x {
  %floats = df.constant dense<[[0.25, 0.75], [-1.25, 99.0]]> : !x
  %scale = df.constant dense<0.5> : !s
  %zero = df.constant dense<0> : tensor<i8>
  %codes = df.quantize %floats, %scale, %zero : (!x, !s, tensor<i8>) -> !w
  %w = df.dequantize %codes, %scale, %zero : (!w, !s, tensor<i8>) -> !x
  %y = df.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// Folding the scale could move a tie, and here no integer kernel gains from it.
// CHECK-LABEL: func @plain_floats_keep_their_division
// CHECK:         df.quantize
func.func @plain_floats_keep_their_division(%x: !x, %zero: tensor<ui8>) -> !u {
  %factor = df.constant dense<3.0> : !x
  %scaled = df.binary mul %x, %factor : !x
  %scale = df.constant dense<0.1> : !s
  %y = df.quantize %scaled, %scale, %zero : (!x, !s, tensor<ui8>) -> !u
  return %y : !u
}

// The low halves of the bytes hold the first half of a row: 31 42 and 75 86 in hexadecimal.
// CHECK-LABEL:    func @table_of_4_bits
// CHECK{LITERAL}:   df.constant dense<[[49, 66], [117, 134]]> : tensor<2x2xui8>
// CHECK-NEXT:       df.gather {{.*}} -> tensor<3x2xui8>
// CHECK:            %[[ROWS:.+]] = df.concat {{.*}} -> tensor<3x4xui4>
// CHECK-NEXT:       df.dequantize %[[ROWS]]
func.func @table_of_4_bits(%i: tensor<3xi64>, %scale: !s, %zero: tensor<ui4>) -> tensor<3x4xf32> {
  %codes = df.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8]]> : tensor<2x4xui4>
  %table = df.dequantize %codes, %scale, %zero : (tensor<2x4xui4>, !s, tensor<ui4>) -> tensor<2x4xf32>
  %y = df.gather %table[%i] axis 0 : (tensor<2x4xf32>, tensor<3xi64>) -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}
