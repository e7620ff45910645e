// RUN: dropforge-opt %s --df-pack-operands --df-outline-loops | FileCheck %s

// The weight is packed once, and the broadcast stays in the step, where it costs nothing.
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
