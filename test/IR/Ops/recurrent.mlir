// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<9x4x3xf32>, %w: tensor<1x8x3xf32>, %r: tensor<1x8x8xf32>, %b: tensor<1x16xf32>, %h0: tensor<1x4x8xf32>) {
  // CHECK: df.recurrent tanh %{{.+}}, %{{.+}}, %{{.+}}, %{{.+}} from %{{.+}}
  %y, %h = df.recurrent tanh %x, %w, %r, %b from %h0
      : (tensor<9x4x3xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>, tensor<1x4x8xf32>) -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return
}
