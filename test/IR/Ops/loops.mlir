// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
func.func private @iteration(%go: tensor<i1>) -> tensor<i1> {
  return %go : tensor<i1>
}

func.func @round_trip(%zero: tensor<4xf32>, %xs: tensor<9x4xf32>, %go: tensor<i1>) {
  // CHECK: df.scan(%{{.+}}, %{{.+}}) carried 1 reverse
  %a = df.scan(%zero, %xs) carried 1 reverse : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32> {
  ^bb0(%sum: tensor<4xf32>, %x: tensor<4xf32>):
  // CHECK: df.yield %{{.+}} : tensor<4xf32>
    df.yield %x : tensor<4xf32>
  }
  // CHECK: df.while(%{{.+}}) sizes [size(i)] to [size(n)]
  %b = df.while(%go) sizes [size(i)] to [size(n)] : (tensor<i1>) -> tensor<i1> {
  ^bb0(%again: tensor<i1>):
    df.yield %again : tensor<i1>
  }
  // CHECK: df.outlined_scan @step(%{{.+}}) carried 0 shared 0
  %c = df.outlined_scan @step(%xs) carried 0 shared 0 : (tensor<9x4xf32>) -> tensor<9x4xf32>
  // CHECK: df.outlined_while @iteration(%{{.+}}) shared 0 sizes [size(j)] to [size(m)]
  %d = df.outlined_while @iteration(%go) shared 0 sizes [size(j)] to [size(m)]
      : (tensor<i1>) -> tensor<i1>
  return
}

func.func @in_place(%zero: tensor<4xf32>, %xs: tensor<9x4xf32>) {
  // CHECK: df.scan(%{{.+}}, %{{.+}}) carried 1 in_place
  %total, %stack = df.scan(%zero, %xs) carried 1 in_place : (tensor<4xf32>, tensor<9x4xf32>) -> (tensor<4xf32>, tensor<9x4xf32>) {
  ^bb0(%sum: tensor<4xf32>, %x: tensor<4xf32>):
    df.yield %sum, %x : tensor<4xf32>, tensor<4xf32>
  }
  return
}
