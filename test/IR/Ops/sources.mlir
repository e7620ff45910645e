// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip() {
  // CHECK: df.constant dense<[1, 2]> : tensor<2xi32>
  %c = df.constant dense<[1, 2]> : tensor<2xi32>
  // CHECK: df.dim [batch, 2*seq] : tensor<2xi64>
  %shape = df.dim [batch, 2*seq] : tensor<2xi64>
  // CHECK: df.iota axis 1 : tensor<2x4xi64>
  %positions = df.iota axis 1 : tensor<2x4xi64>
  return
}
