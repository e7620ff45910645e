// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %ids: tensor<5xi64>) {
  // CHECK: df.slice %{{.+}} from [0, 3] step [1, -2]
  %a = df.slice %x from [0, 3] step [1, -2] : tensor<2x4xf32> -> tensor<2x2xf32>
  // CHECK: df.pad %{{.+}} low [0, 1] : tensor<2x4xf32> -> tensor<2x6xf32>
  %b = df.pad %x low [0, 1] : tensor<2x4xf32> -> tensor<2x6xf32>
  // CHECK: df.concat %{{.+}}, %{{.+}} axis 1
  %c = df.concat %x, %b axis 1 : (tensor<2x4xf32>, tensor<2x6xf32>) -> tensor<2x10xf32>
  // CHECK: df.gather %{{.+}}[%{{.+}}] axis 1
  %d = df.gather %x[%ids] axis 1 : (tensor<2x4xf32>, tensor<5xi64>) -> tensor<2x5xf32>
  return
}
