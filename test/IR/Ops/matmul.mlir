// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %w: tensor<4x20xf32>) {
  // CHECK: df.matmul %{{.+}}, %{{.+}}
  %a = df.matmul %x, %w : (tensor<2x4xf32>, tensor<4x20xf32>) -> tensor<2x20xf32>
  // CHECK: df.pack %{{.+}} : tensor<4x20xf32> -> tensor<2x4x16xf32>
  %p = df.pack %w : tensor<4x20xf32> -> tensor<2x4x16xf32>
  // CHECK: df.matmul %{{.+}}, packed %{{.+}}
  %b = df.matmul %x, packed %p : (tensor<2x4xf32>, tensor<2x4x16xf32>) -> tensor<2x20xf32>
  return
}
