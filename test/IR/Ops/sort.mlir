// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>) {
  // CHECK: df.sort %{{.+}} : tensor<2x4xf32> -> tensor<2x4xi64>
  %a = df.sort %x : tensor<2x4xf32> -> tensor<2x4xi64>
  // CHECK: df.sort descending %{{.+}} : tensor<2x4xf32> -> tensor<2x3xi64>
  %b = df.sort descending %x : tensor<2x4xf32> -> tensor<2x3xi64>
  return
}
