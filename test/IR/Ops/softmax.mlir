// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>) {
  // CHECK: df.softmax log %{{.+}} : tensor<2x4xf32>
  %y = df.softmax log %x : tensor<2x4xf32>
  // CHECK: df.softmax_gradient log %{{.+}}, %{{.+}} : tensor<2x4xf32>
  %dx = df.softmax_gradient log %x, %y : tensor<2x4xf32>
  return
}
