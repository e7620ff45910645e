// RUN: dropforge-opt %s --split-input-file --df-outline-loops %{generate} --df-lower-host \
// RUN:   | FileCheck %s --implicit-check-not='tensor<'

// CHECK-LABEL: func @exp_0.task(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: i64, %arg3: !llvm.ptr)
// CHECK:         call @exp_0(
// `plan` evaluates the shape check, so `run` has no branch.
// CHECK-LABEL: func @plan.main(
// CHECK:         arith.constant 512 : i
// CHECK:         arith.cmpi sle
// CHECK-LABEL: func @run.main(
// CHECK-NOT:     scf.if
// CHECK:         constant @exp_0.task
// CHECK:         llvm.call
func.func @main(%x: tensor<?xf32, #df.dims<n>>) -> tensor<?xf32, #df.dims<n>> {
  df.require n le 512, "too long"
  %y = df.unary exp %x : tensor<?xf32, #df.dims<n>>
  return %y : tensor<?xf32, #df.dims<n>>
}

// -----

// A shape check on a data-dependent size has to wait until `run` has read that size.
// CHECK-LABEL: func @plan.main(
// CHECK-NOT:     arith.cmpi sle
// CHECK-LABEL: func @run.main(
// CHECK:         llvm.call {{.*}} -> i64
// CHECK:         %[[HOLDS:.+]] = arith.cmpi sle
// CHECK:         call @run.shape.check(%arg0, %[[HOLDS]],
// CHECK-LABEL: func @run.shape.check(
// CHECK:         scf.if %arg1 {
// CHECK-NEXT:    } else {
// CHECK:           llvm.call
func.func @main(%x: tensor<4xf32>, %count: tensor<i64>) -> tensor<4xf32> {
  df.bind size(found) = %count[0] : tensor<i64>
  df.require size(found) le 4, "too many"
  %y = df.unary exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// A scan is a loop around the launch of its body, and carries the address of the last result.
// CHECK-LABEL: func @run.main(
// CHECK:         scf.for {{.*}} -> (!llvm.ptr)
// CHECK:           constant @add_0.task
// CHECK:           llvm.call
// CHECK-NEXT:      scf.yield
func.func @main(%zero: tensor<4xf32>, %xs: tensor<9x4xf32>) -> tensor<9x4xf32> {
  %sums = df.scan(%zero, %xs) carried 1 : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32> {
  ^bb0(%sum: tensor<4xf32>, %x: tensor<4xf32>):
    %next = df.binary add %sum, %x : tensor<4xf32>
    df.yield %next : tensor<4xf32>
  }
  return %sums : tensor<9x4xf32>
}
