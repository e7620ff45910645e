// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

// CHECK: df.training cross_entropy of 0 class_axis 1 optimizer adamw reduction sum stated_reduction sum
df.training cross_entropy of 0 class_axis 1 optimizer adamw reduction sum stated_reduction sum
// CHECK: df.variable parameter "w" axes [1, 0] = dense<0.000000e+00> : tensor<2x4xf32>
df.variable parameter "w" axes [1, 0] = dense<0.000000e+00> : tensor<2x4xf32>
// CHECK: df.frozen "table" {replaced} = dense<1> : tensor<2x4xi4>
df.frozen "table" {replaced} = dense<1> : tensor<2x4xi4>
// CHECK: df.adapter "fc" of "table" alpha 1.600000e+01 dropout 5.000000e-01 merge 2.000000e+00 {transposed}
df.adapter "fc" of "table" alpha 16.0 dropout 0.5 merge 2.0 {transposed}

func.func @round_trip() {
  // CHECK: df.read <value "w"> : tensor<2x4xf32>
  %w = df.read <value "w"> : tensor<2x4xf32>
  // CHECK: df.read <setting "lr"> : tensor<f64>
  %rate = df.read <setting "lr"> : tensor<f64>
  return
}
