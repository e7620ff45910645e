// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// 64 threads keep a row in three vectors each. They read it once, and store only the results.
// CHECK-LABEL:   func private @layer_norm
// CHECK-SAME:      df.block_threads = 128 : i64, df.tasks = #df.dims<2048>
// CHECK-COUNT-3:   vector.load {{.*}} : memref<?xf32>, vector<4xf32>
// CHECK-NOT:       memref<?xf32>
// CHECK-COUNT-2:   gpu.barrier
// CHECK-NOT:       vector.load {{.*}} : memref<?xf32>
// CHECK-COUNT-3:   vector.store {{.*}} : memref<?xf32>, vector<4xf32>
// CHECK-NOT:       vector.store
func.func @main(%x: tensor<4096x768xf32>) -> tensor<4096x768xf32> {
  %y = df.layer_norm %x epsilon 1.0e-5 : tensor<4096x768xf32>
  return %y : tensor<4096x768xf32>
}

// -----

// A symbolic length has a block for a long row, and a warp for a short one.
// CHECK-LABEL: func private @softmax
// CHECK:         scf.if
// CHECK:           gpu.barrier
// CHECK:         {{^    }}} else {
// CHECK-NOT:       gpu.barrier
// CHECK:           nvvm.shfl.sync bfly
func.func @main(%x: tensor<8x?xf32, #df.dims<8, n>>) -> tensor<8x?xf32, #df.dims<8, n>> {
  %y = df.softmax %x : tensor<8x?xf32, #df.dims<8, n>>
  return %y : tensor<8x?xf32, #df.dims<8, n>>
}
