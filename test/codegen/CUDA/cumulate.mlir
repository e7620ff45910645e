// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// A block scans a row with shuffles.
// CHECK-LABEL: func private @cumulate
// CHECK-SAME:    df.block_threads = 512 : i64, df.tasks = #df.dims<8>
// CHECK:         nvvm.shfl.sync up
func.func @main(%x: tensor<8x2048xf32>) -> tensor<8x2048xf32> {
  %y = df.cumulate sum %x axis 1 : tensor<8x2048xf32>
  return %y : tensor<8x2048xf32>
}

// -----

// A thread walks down four columns.
// CHECK-LABEL: func private @cumulate
// CHECK-SAME:    df.block_threads = 256 : i64, df.tasks = #df.dims<2>
// CHECK-NOT:     nvvm.shfl.sync
func.func @main(%x: tensor<8x2048xf32>) -> tensor<8x2048xf32> {
  %y = df.cumulate sum %x axis 0 : tensor<8x2048xf32>
  return %y : tensor<8x2048xf32>
}
