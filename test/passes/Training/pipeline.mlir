// RUN: dropforge-opt %s --df-training-pipeline | FileCheck %s

// The trained weight is packed in each step, and its update is one kernel.
// CHECK-LABEL: func @backward
// CHECK:       %[[W:.*]] = df.read <value "w">
// CHECK:       df.fused(%[[W]])
// CHECK:       df.pack
// CHECK-LABEL: func @update
// CHECK:       :3 = df.fused({{.*}}) into [#df.place<output 2 at 0>, #df.place<output {{[01]}} at 0>, #df.place<output
// CHECK-NOT:   df.fused
module attributes {df.mode = #df.mode<training>} {
  df.training cross_entropy of 0 optimizer adamw
  df.variable parameter "w" = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  func.func @forward(%x: tensor<4x3xf32>) -> tensor<4x2xf32> {
    %w = df.read <value "w"> : tensor<2x3xf32>
    %t = df.transpose %w [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    %y = df.matmul %x, %t : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
    return %y : tensor<4x2xf32>
  }
}
