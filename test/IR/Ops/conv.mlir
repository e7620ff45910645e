// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<1x8x4xf32>, %w: tensor<2x2x4xf32>) {
  // CHECK: df.conv %{{.+}}, %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]> groups 2 exact
  %y = df.conv %x, %w <size [2] stride [2] dilation [1] low [0] high [0]> groups 2 exact
      : (tensor<1x8x4xf32>, tensor<2x2x4xf32>) -> tensor<1x4x4xf32>
  // CHECK: df.conv_transpose %{{.+}}, %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]> groups 2
  %dx = df.conv_transpose %y, %w <size [2] stride [2] dilation [1] low [0] high [0]> groups 2
      : (tensor<1x4x4xf32>, tensor<2x2x4xf32>) -> tensor<1x8x4xf32>
  // CHECK: df.filter_gradient %{{.+}}, %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]> groups 2
  %dw = df.filter_gradient %x, %y <size [2] stride [2] dilation [1] low [0] high [0]> groups 2
      : (tensor<1x8x4xf32>, tensor<1x4x4xf32>) -> tensor<1x2x2x4xf32>
  return
}

func.func @bytes(%x: tensor<1x8x4xui8>, %w: tensor<1x1x2x16xi8>, %zero: tensor<ui8>, %list: tensor<2xi32>) {
  // CHECK:      df.conv %arg0, packed %arg1 pad %arg2 outliers %arg3, %arg3 {{.+}} groups 1 with <u8i8x2>
  // CHECK-SAME: tensor<1x1x2x16xi8> pad tensor<ui8> outliers tensor<2xi32>, tensor<2xi32>) -> tensor<1x8x4xi32>
  %y = df.conv %x, packed %w pad %zero outliers %list, %list
      <size [2] stride [1] dilation [1] low [1] high [0]> groups 1 with <u8i8x2>
      : (tensor<1x8x4xui8>, tensor<1x1x2x16xi8> pad tensor<ui8> outliers tensor<2xi32>, tensor<2xi32>) -> tensor<1x8x4xi32>
  return
}
