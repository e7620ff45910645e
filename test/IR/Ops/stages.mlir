// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x3x4xf32>) {
  // CHECK: df.partial_reduce max %{{.+}} axes [0, 2] : tensor<2x3x4xf32> -> tensor<5x1x3x1xf32>
  %a = df.partial_reduce max %x axes [0, 2] : tensor<2x3x4xf32> -> tensor<5x1x3x1xf32>
  // CHECK: df.top_indices descending %{{.+}} : tensor<2x3x4xf32> -> tensor<2x3x2xi64>
  %b = df.top_indices descending %x : tensor<2x3x4xf32> -> tensor<2x3x2xi64>
  // CHECK: df.merge_runs %{{.+}} : tensor<2x3x4xf32> -> tensor<2x11xi64>
  %c = df.merge_runs %x : tensor<2x3x4xf32> -> tensor<2x11xi64>
  return
}
