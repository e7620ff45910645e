// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %base: tensor<9x4xf32>, %ids: tensor<2xi64>) {
  // CHECK: df.scatter max %{{.+}} into %{{.+}}[%{{.+}}] axis 0
  %a = df.scatter max %x into %base[%ids] axis 0
      : (tensor<2x4xf32>, tensor<9x4xf32>, tensor<2xi64>) -> tensor<9x4xf32>
  return
}
