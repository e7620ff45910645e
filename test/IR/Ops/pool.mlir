// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<1x8x4xf32>) {
  // CHECK: df.pool padded_mean %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]> ceil
  %y = df.pool padded_mean %x <size [2] stride [2] dilation [1] low [0] high [0]> ceil
      : tensor<1x8x4xf32> -> tensor<1x4x4xf32>
  // CHECK: df.pool_argmax %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]>
  %taps = df.pool_argmax %x <size [2] stride [2] dilation [1] low [0] high [0]>
      : tensor<1x8x4xf32> -> tensor<1x4x4xi32>
  // CHECK: df.pool_gradient max %{{.+}}, %{{.+}} <size [2] stride [2] dilation [1] low [0] high [0]>
  %dx = df.pool_gradient max %y, %taps <size [2] stride [2] dilation [1] low [0] high [0]>
      : (tensor<1x4x4xf32>, tensor<1x4x4xi32>) -> tensor<1x8x4xf32>
  return
}
