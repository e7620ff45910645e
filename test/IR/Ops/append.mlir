// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

!past = tensor<?x4xf32, #df.dims<p, 4>>
!next = tensor<?x4xf32, #df.dims<p + 2, 4>>

// CHECK: {df.grows = 1 : i64, df.state = #df.dims<0, 4>}
func.func @round_trip(%rows: tensor<2x4xf32>,
                      %past: !past {df.state = #df.dims<0, 4>, df.grows = 1}) -> !next {
  // CHECK: df.append %arg1, %arg0 : ({{.*}}) -> tensor<?x4xf32, #df.dims<p + 2, 4>>
  %next = df.append %past, %rows : (!past, tensor<2x4xf32>) -> !next
  return %next : !next
}
