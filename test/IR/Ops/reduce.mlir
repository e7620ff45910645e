// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>) {
  // CHECK: df.reduce mean %{{.+}} axes [0, 1] : tensor<2x4xf32> -> tensor<1x1xf32>
  %a = df.reduce mean %x axes [0, 1] : tensor<2x4xf32> -> tensor<1x1xf32>
  // CHECK: df.cumulate product %{{.+}} axis 1 : tensor<2x4xf32>
  %b = df.cumulate product %x axis 1 : tensor<2x4xf32>
  // CHECK: df.extremes %{{.+}} : tensor<2x4xf32> -> tensor<2x2xf32>
  %c = df.extremes %x : tensor<2x4xf32> -> tensor<2x2xf32>
  return
}
