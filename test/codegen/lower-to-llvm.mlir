// RUN: dropforge-opt %s %{generate} --df-lower-host --df-lower-to-llvm \
// RUN:   | FileCheck %s --implicit-check-not='{{ (arith|vector|scf|memref|math|func|builtin)\.}}'

// Only the LLVM dialect is left. `sqrt` has an intrinsic, and `erf` in float64 calls the C library.
// CHECK-DAG: llvm.intr.sqrt
// CHECK-DAG: llvm.call @erf(
// CHECK-DAG: llvm.func @run.main(
func.func @main(%x: tensor<?xf64, #df.dims<n>>) -> tensor<?xf64, #df.dims<n>> {
  %a = df.unary sqrt %x : tensor<?xf64, #df.dims<n>>
  %y = df.unary erf %a : tensor<?xf64, #df.dims<n>>
  return %y : tensor<?xf64, #df.dims<n>>
}
