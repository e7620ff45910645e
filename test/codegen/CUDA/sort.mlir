// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// Each of the 64 elements has a team that counts its rank.
// CHECK-LABEL: func private @sort
// CHECK-SAME:    df.block_threads = 128 : i64, df.tasks = #df.dims<32>
func.func @main(%x: tensor<64xf32>) -> tensor<64xi64> {
  %y = df.sort %x : tensor<64xf32> -> tensor<64xi64>
  return %y : tensor<64xi64>
}

// -----

// A block for each row counts digits in shared memory.
// CHECK-LABEL: func private @top_indices
// CHECK-SAME:    df.block_threads = 256 : i64, df.tasks = #df.dims<3>
// CHECK:         memref.atomic_rmw addi {{.*}} : (i32, memref<256xi32, 3>)
func.func @main(%x: tensor<3x4096xf32>) -> tensor<3x5xi64> {
  %y = df.top_indices %x : tensor<3x4096xf32> -> tensor<3x5xi64>
  return %y : tensor<3x5xi64>
}
