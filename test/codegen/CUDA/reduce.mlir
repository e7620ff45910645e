// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// Five shuffles combine a warp's sums, which are float32.
// CHECK-LABEL:   func private @reduce
// CHECK-NOT:       f64
// CHECK-COUNT-5:   nvvm.shfl.sync bfly
// CHECK-NOT:       nvvm.shfl.sync
func.func @main(%x: tensor<8x100xf32>) -> tensor<8x1xf32> {
  %y = df.reduce sum %x axes [1] : tensor<8x100xf32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}

// -----

// A block takes 64 columns of one part, and its warps combine them in shared memory.
// CHECK-LABEL: func private @partial_reduce
// CHECK-SAME:    df.tasks = #df.dims<96>
// CHECK:         vector.load {{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
// CHECK:         gpu.barrier
func.func @main(%x: tensor<4096x768xf32>) -> tensor<8x1x768xf32> {
  %y = df.partial_reduce sum %x axes [0] : tensor<4096x768xf32> -> tensor<8x1x768xf32>
  return %y : tensor<8x1x768xf32>
}
