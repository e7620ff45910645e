// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func @round_trip(%x: tensor<2x4xf32>, %v: tensor<?xf32, #df.dims<a>>) {
  // CHECK: df.broadcast %{{.+}} : tensor<2x4xf32> -> tensor<3x2x4xf32>
  %a = df.broadcast %x : tensor<2x4xf32> -> tensor<3x2x4xf32>
  // CHECK: df.stretch %{{.+}} : tensor<?xf32, #df.dims<a>> -> tensor<?xf32, #df.dims<broadcast(a, b)>>
  %s = df.stretch %v : tensor<?xf32, #df.dims<a>> -> tensor<?xf32, #df.dims<broadcast(b, broadcast(a, b))>>
  // CHECK: df.reshape %{{.+}} : tensor<2x4xf32> -> tensor<8xf32>
  %b = df.reshape %x : tensor<2x4xf32> -> tensor<8xf32>
  // CHECK: df.rebind %{{.+}} : tensor<?xf32, #df.dims<a>> -> tensor<?xf32, #df.dims<b>>
  %c = df.rebind %v : tensor<?xf32, #df.dims<a>> -> tensor<?xf32, #df.dims<b>>
  // CHECK: df.bitcast %{{.+}} : tensor<2x4xf32> -> tensor<2x4xi32>
  %d = df.bitcast %x : tensor<2x4xf32> -> tensor<2x4xi32>
  // CHECK: df.transpose %{{.+}} [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  %e = df.transpose %x [1, 0] : tensor<2x4xf32> -> tensor<4x2xf32>
  return
}
