// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// Both the reads and the writes are whole vectors, with a padded tile in between.
// CHECK:         memref.global "private" @{{.*}} : memref<1056xf32, 3>
// CHECK-LABEL:   func private @transpose
// CHECK-SAME:      df.tasks = #df.dims<32>
// CHECK-COUNT-2:   vector.load {{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
// CHECK:           gpu.barrier
// CHECK-COUNT-2:   vector.store {{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
func.func @main(%x: tensor<2x16x16x64xf32>) -> tensor<2x64x16x16xf32> {
  %y = df.transpose %x [0, 3, 1, 2] : tensor<2x16x16x64xf32> -> tensor<2x64x16x16xf32>
  return %y : tensor<2x64x16x16xf32>
}

// -----

// Three channels would leave most of a tile empty.
// CHECK-LABEL: func private @transpose
// CHECK-NOT:     gpu.barrier
func.func @main(%x: tensor<3x4096xf32>) -> tensor<4096x3xf32> {
  %y = df.transpose %x [1, 0] : tensor<3x4096xf32> -> tensor<4096x3xf32>
  return %y : tensor<4096x3xf32>
}
