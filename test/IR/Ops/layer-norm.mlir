// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>) {
  // CHECK: df.layer_norm %{{.+}} epsilon 1.000000e-05 : tensor<2x4xf32>
  %y = df.layer_norm %x epsilon 1.000000e-05 : tensor<2x4xf32>
  // CHECK: df.layer_norm_gradient %{{.+}}, %{{.+}} epsilon 1.000000e-05 : tensor<2x4xf32>
  %dx = df.layer_norm_gradient %y, %x epsilon 1.000000e-05 : tensor<2x4xf32>
  return
}
