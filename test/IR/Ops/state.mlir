// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

// CHECK: df.training cross_entropy of 0 class_axis 1 optimizer adamw reduction sum stated_reduction sum
df.training cross_entropy of 0 class_axis 1 optimizer adamw reduction sum stated_reduction sum
// CHECK: df.variable parameter "w" axes [1, 0] = dense<0.000000e+00> : tensor<2x4xf32>
df.variable parameter "w" axes [1, 0] = dense<0.000000e+00> : tensor<2x4xf32>

func.func @round_trip() {
  // CHECK: df.read <value "w"> : tensor<2x4xf32>
  %w = df.read <value "w"> : tensor<2x4xf32>
  // CHECK: df.read <setting "lr"> : tensor<f64>
  %rate = df.read <setting "lr"> : tensor<f64>
  return
}
