// RUN: dropforge-opt %s --split-input-file --df-pack-operands --df-outline-loops | FileCheck %s

// The weight is packed once, and the broadcast stays in the body, where it costs nothing.
// CHECK-LABEL: func private @step
// CHECK-DAG:   df.broadcast
// CHECK-DAG:   df.matmul %arg0, packed
// CHECK-NOT:   df.pack
// CHECK-LABEL: func @main
// CHECK:       df.pack
// CHECK:       df.outlined_scan @step({{.*}}) carried 1 shared 2 reverse
!state = tensor<2x8xf32>
func.func @main(%start: !state, %xs: tensor<5x2x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>)
    -> tensor<5x2x8xf32> {
  %hs = df.scan(%start, %xs) carried 1 reverse : (!state, tensor<5x2x8xf32>) -> tensor<5x2x8xf32> {
  ^bb0(%h: !state, %x: !state):
    %product = df.matmul %h, %w : (!state, tensor<8x8xf32>) -> !state
    %bias = df.broadcast %b : tensor<8xf32> -> !state
    %next = df.binary add %product, %bias : !state
    df.yield %next : !state
  }
  return %hs : tensor<5x2x8xf32>
}

// -----

// A scan of data-dependent length may not run at all, so nothing is hoisted out of it.
// CHECK-LABEL: func private @step
// CHECK:       df.unary exp
// CHECK-LABEL: func @main
// CHECK-NOT:   df.unary
// CHECK:       df.outlined_scan @step({{.*}}) carried 0 shared 1
!numbers = tensor<?xi64, #df.dims<size(n)>>
!stack = tensor<?xf32, #df.dims<size(n)>>
func.func @main(%count: tensor<i64>, %w: tensor<f32>) -> !stack {
  df.bind size(n) = %count[0] : tensor<i64>
  %numbers = df.iota axis 0 : !numbers
  %ys = df.scan(%numbers) carried 0 : (!numbers) -> !stack {
  ^bb0(%number: tensor<i64>):
    %y = df.unary exp %w : tensor<f32>
    df.yield %y : tensor<f32>
  }
  return %ys : !stack
}
