// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 %{generate} --df-lower-host | FileCheck %s

// A warp's number is its task's, and a warp beyond the number of tasks does nothing.
// CHECK: gpu.module @kernels
// CHECK:   func.func private @neg_0_task(
// CHECK:   gpu.func @neg_0(%[[COUNT:[^:]+]]: i64, {{.*}}) kernel
// CHECK:     %[[WARP:.+]] = arith.divui %{{.*}}, %c32
// CHECK:     %[[TASK:.+]] = arith.index_cast %[[WARP]]
// CHECK:     %[[HAS_TASK:.+]] = arith.cmpi slt, %[[TASK]], %[[COUNT]]
// CHECK:     scf.if %[[HAS_TASK]]
// CHECK:       func.call @neg_0_task(
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %y = df.unary neg %x : tensor<1024xf32>
  return %y : tensor<1024xf32>
}
