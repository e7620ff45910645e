// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 %{generate} --df-lower-host | FileCheck %s

// A block's number is its task's, and the entry function states the block's size.
// CHECK: gpu.module @kernels
// CHECK:   func.func private @neg_0_task(
// CHECK:   gpu.func @neg_0({{.*}}) kernel attributes {known_block_size = array<i32: 256, 1, 1>}
// CHECK:     gpu.block_id x
// CHECK:     func.call @neg_0_task(
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %y = df.unary neg %x : tensor<1024xf32>
  return %y : tensor<1024xf32>
}
