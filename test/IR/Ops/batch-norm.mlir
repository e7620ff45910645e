// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %v: tensor<4xf32>) {
  // CHECK: df.batch_norm %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}} epsilon 1.000000e-05 : tensor<2x4xf32>, tensor<4xf32>
  %a = df.batch_norm %x, %v, %v, %v, %v epsilon 1.000000e-05 : tensor<2x4xf32>, tensor<4xf32>
  // CHECK: df.batch_norm_training %{{.+}}, %{{.+}}, %{{.+}} epsilon 1.000000e-05 : tensor<2x4xf32>, tensor<4xf32>
  %b, %mean, %variance = df.batch_norm_training %x, %v, %v epsilon 1.000000e-05
      : tensor<2x4xf32>, tensor<4xf32>
  return
}
