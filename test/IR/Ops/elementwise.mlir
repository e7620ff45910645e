// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>) {
  // CHECK: df.unary gelu_tanh %{{.+}} : tensor<2x4xf32>
  %a = df.unary gelu_tanh %x : tensor<2x4xf32>
  // CHECK: df.binary rem %{{.+}}, %{{.+}} : tensor<2x4xf32>
  %b = df.binary rem %x, %a : tensor<2x4xf32>
  // CHECK: df.compare lt %{{.+}}, %{{.+}} : tensor<2x4xf32>
  %less = df.compare lt %a, %b : tensor<2x4xf32>
  // CHECK: df.select %{{.+}}, %{{.+}}, %{{.+}} : tensor<2x4xf32>
  %c = df.select %less, %a, %b : tensor<2x4xf32>
  // CHECK: df.check %{{.+}}, %{{.+}}, "too large: {f}" : tensor<2x4xf32>
  %d = df.check %c, %less, "too large: {f}" : tensor<2x4xf32>
  // CHECK: df.cast %{{.+}} {elidable} : tensor<2x4xf32> -> tensor<2x4xf16>
  %e = df.cast %d {elidable} : tensor<2x4xf32> -> tensor<2x4xf16>
  // CHECK: df.detach %{{.+}} : tensor<2x4xf32>
  %f = df.detach %x : tensor<2x4xf32>
  return
}
