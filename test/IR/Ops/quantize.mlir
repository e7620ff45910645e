// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x40xf32>, %scale: tensor<f32>, %scales: tensor<2x3xf32>, %zero: tensor<i4>) {
  // CHECK: df.quantize %arg0, %arg1, %arg3 : ({{.+}}) -> tensor<2x40xi4>
  %q = df.quantize %x, %scale, %zero : (tensor<2x40xf32>, tensor<f32>, tensor<i4>) -> tensor<2x40xi4>
  // CHECK: df.dequantize %{{.+}}, %arg2, %arg3 block 16 axis 1 : ({{.+}}) -> tensor<2x40xf32>
  %y = df.dequantize %q, %scales, %zero block 16 axis 1
      : (tensor<2x40xi4>, tensor<2x3xf32>, tensor<i4>) -> tensor<2x40xf32>
  // CHECK: df.round_saturate %arg0, %{{.+}} : tensor<2x40xf32> -> tensor<2x40xi4>
  %r = df.round_saturate %x, %q : tensor<2x40xf32> -> tensor<2x40xi4>
  // CHECK: df.quantize_blocks %arg0 block 8 : tensor<2x40xf32> -> tensor<2x40xi8>, tensor<2x5xf32>
  %b:3 = df.quantize_blocks %x block 8 : tensor<2x40xf32> -> tensor<2x40xi8>, tensor<2x5xf32>
  return
}
