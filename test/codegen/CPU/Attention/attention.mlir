// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

!x = tensor<1x1000x2x16xf32>

// Many queries: the keys are transposed by shuffles onto the stack, and two GEMMs lie around the
// running softmax. No buffer has room for a head's million scores.
// CHECK-LABEL: func private @attention
// CHECK-NOT:     memref<{{[0-9]{5,}x}}f32>
// CHECK:         vector.shuffle
// CHECK:         vector.fma
// CHECK:         vector.reduction <maxnumf>
// CHECK:         vector.fma
// CHECK:         arith.divf
func.func @main(%x: !x) -> !x {
  %y:2 = df.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<1x1000x2x2xf32>)
  return %y#0 : !x
}

// -----

!q = tensor<1x1x2x16xf32>
!k = tensor<1x1000x2x16xf32>

// One query: the keys are multiplied where they lie, before any shuffle. Each of 5 parts has a task
// for each of 2 heads.
// CHECK-LABEL: func private @attention
// CHECK-SAME:    df.tasks = #df.dims<10>
// CHECK-NOT:     vector.shuffle
// CHECK:         memref.prefetch
// CHECK-NOT:     vector.shuffle
// CHECK:         vector.load %arg3
// CHECK-NOT:     vector.shuffle
// CHECK:         vector.fma
// CHECK-LABEL: func private @merge_attention
// CHECK-SAME:    df.tasks = #df.dims<1>
func.func @main(%q: !q, %k: !k) -> !q {
  %parts:2 = df.attention %q, %k, %k scale 1.0
      : (!q, !k, !k) -> (tensor<5x1x1x2x16xf32>, tensor<5x1x1x2x2xf32>)
  %y = df.merge_attention %parts#0, %parts#1 : (tensor<5x1x1x2x16xf32>, tensor<5x1x1x2x2xf32>) -> !q
  return %y : !q
}
