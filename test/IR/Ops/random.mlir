// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %p: tensor<f32>, %q: tensor<f64>, %key: !df.key) {
  // CHECK: df.dropout %{{.+}}, %{{.+}}, %{{.+}} site 3 : tensor<2x4xf32>
  %y, %mask = df.dropout %x, %p, %key site 3 : tensor<2x4xf32>
  // CHECK: df.dropout %{{.+}}, %{{.+}}, %{{.+}} site 4 iterations [size(i)] seed -7 mode always axes [1] cudnn_off : tensor<2x4xf32>, tensor<f64>
  %z:2 = df.dropout %x, %q, %key site 4 iterations [size(i)] seed -7 mode always axes [1] cudnn_off
      : tensor<2x4xf32>, tensor<f64>
  // CHECK: df.random %{{.+}} site 5 seed 1 : tensor<4xf32>
  %u = df.random %key site 5 seed 1 : tensor<4xf32>
  return
}
