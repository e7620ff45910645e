// RUN: dropforge-opt %s --split-input-file --df-add-loss --df-differentiate --canonicalize --df-check-gradients | FileCheck %s
// RUN: dropforge-opt %s --split-input-file --df-training-pipeline | FileCheck %s --check-prefix=FUSED
// RUN: dropforge-opt %s --split-input-file --df-add-loss --df-differentiate --df-set-target=gpu=sm_90 \
// RUN:   --df-mix-precision=float16 --df-check-gradients | FileCheck %s --check-prefix=SCALED

// SCALED-LABEL: func @backward
// SCALED:       df.read <setting "inverse_loss_scale">
// SCALED:       df.filter_gradient
// SCALED:       %[[UNSCALED:.*]] = df.binary mul
// SCALED:       df.check %[[UNSCALED]], {{.*}} "the gradient of 'w'

// CHECK-LABEL: func @backward
// CHECK:       df.read <setting "gradient_limit.float32">
// CHECK-DAG:   %[[LOSS:.*]] = df.check {{.*}} "the loss is not finite, but {f}"
// CHECK-DAG:   %[[GRADIENT:.*]] = df.check {{.*}} "the gradient of 'w' is not finite{{.*}}{f}"
// CHECK:       %[[VIEW:.*]] = df.reshape %[[GRADIENT]]
// CHECK:       return %[[LOSS]], %[[VIEW]]

// The check joins the GEMM's kernel, and so reads no memory.
// FUSED-LABEL: func @backward
// FUSED:       df.filter_gradient
// FUSED-NOT:   df.fused
// FUSED:       "the gradient of 'w'
module attributes {df.mode = #df.mode<training>} {
  df.training mse of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<32x32xf32>
  func.func @forward(%x: tensor<8x32xf32>) -> tensor<8x32xf32> {
    %w = df.read <value "w"> : tensor<32x32xf32>
    %y = df.matmul %x, %w : (tensor<8x32xf32>, tensor<32x32xf32>) -> tensor<8x32xf32>
    return %y : tensor<8x32xf32>
  }
}

// -----

// Only the backward pass is checked.
// CHECK-LABEL: func @main
// CHECK-NOT:   df.check
module attributes {df.mode = #df.mode<training>} {
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %y = df.unary sqrt %x : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
