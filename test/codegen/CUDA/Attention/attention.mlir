// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_90 --df-split-attention %{generate} | FileCheck %s

!x = tensor<8x512x12x64xf32>

// Each of 96 heads has 8 tiles of 64 rows.
// CHECK-LABEL: func private @attention
// CHECK-SAME:    df.block_threads = 128
// CHECK-SAME:    df.tasks = #df.dims<768>
// CHECK-NOT:     memref.alloca
// CHECK:         gpu.barrier
// CHECK:         vector.fma
// CHECK:         llvm.nvvm.ex2
// CHECK:         vector.fma
func.func @main(%x: !x) -> !x {
  %y:2 = df.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<8x512x12x2xf32>)
  return %y#0 : !x
}

// -----

!x = tensor<1x128x12x64xf32>

// Tiles of 64 rows would give only 24 blocks.
// CHECK-LABEL: func private @attention
// CHECK-SAME:    df.tasks = #df.dims<96>
func.func @main(%x: !x) -> !x {
  %y:2 = df.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<1x128x12x2xf32>)
  return %y#0 : !x
}

// -----

!q = tensor<1x1x9x64xf32>
!k = tensor<1x2048x3x64xf32>

// One query: each of 3 heads of keys has 64 parts.
// CHECK-LABEL: func private @attention
// CHECK-SAME:    df.tasks = #df.dims<192>
// CHECK-LABEL: func private @merge_attention
func.func @main(%q: !q, %k: !k) -> !q {
  %y:2 = df.attention %q, %k, %k scale 1.0 : (!q, !k, !k) -> (!q, tensor<1x1x9x2xf32>)
  return %y#0 : !q
}
