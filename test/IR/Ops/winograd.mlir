// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<1x8x8x3xf32>, %u: tensor<16x1x3x8xf32>, %w: tensor<9x1x3x8xf32>) {
  // CHECK: df.winograd_input %{{.+}} by dense<1.000000e+00> : tensor<4x4xf64> stride 2 low [1, 1]
  %v = df.winograd_input %x by dense<1.000000e+00> : tensor<4x4xf64> stride 2 low [1, 1]
      : tensor<1x8x8x3xf32> -> tensor<1x4x4x16x3xf32>
  // CHECK: df.winograd_output %{{.+}} by dense<1.000000e+00> : tensor<2x4xf64> or %{{.+}}, %{{.+}} low [1, 1]
  %y = df.winograd_output %v by dense<1.000000e+00> : tensor<2x4xf64> or %x, %w low [1, 1]
      : (tensor<1x4x4x16x3xf32>, tensor<1x8x8x3xf32>, tensor<9x1x3x8xf32>) -> tensor<1x8x8x3xf32>
  // CHECK: df.winograd_conv %{{.+}}, %{{.+}} by dense<1.000000e+00> : tensor<4x4xf64> and dense<1.000000e+00> : tensor<2x4xf64> or %{{.+}} low [1, 1]
  %z = df.winograd_conv %x, %u by dense<1.000000e+00> : tensor<4x4xf64> and dense<1.000000e+00> : tensor<2x4xf64> or %w low [1, 1]
      : (tensor<1x8x8x3xf32>, tensor<16x1x3x8xf32>, tensor<9x1x3x8xf32>) -> tensor<1x8x8x8xf32>
  return
}
