// RUN: dropforge-opt %s --df-add-loss | FileCheck %s --check-prefix=LOSS
// RUN: dropforge-opt %s --df-add-loss --df-choose-state-layout | FileCheck %s --check-prefix=LAYOUT
// RUN: dropforge-opt %s --df-add-optimizer | FileCheck %s --check-prefix=OPTIMIZER
// RUN: dropforge-opt %s --df-training-pipeline | FileCheck %s --check-prefix=STEP

// LOSS-LABEL: func @measure
// LOSS-SAME:  {df.name = "output"}, {{.*}} {df.name = "labels"}
// LOSS-SAME:  "loss"{{.*}}"count"{{.*}}"correct"
// LOSS-LABEL: func @loss
// LOSS-SAME:  tensor<4xi64> {df.name = "labels"}) -> (tensor<f64> {df.name = "loss"})
// LOSS:       df.check {{.*}} "the label {} is out of range for 2 classes"
// LOSS:       df.softmax log

// LAYOUT:     df.variable parameter "w" axes [1, 0] = dense<{{\[}}[1.0{{.*}}, 4.0{{.*}} : tensor<3x2xf32>
// LAYOUT-NOT: df.transpose

// OPTIMIZER:      func @accumulate() -> ({{.*}}#df.state<gradient "w">
// OPTIMIZER:      func @norm() -> (tensor<f64>
// OPTIMIZER:      func @update() -> ({{.*}}first_moment "w"{{.*}}second_moment "w"{{.*}}value "w"
// OPTIMIZER-NEXT: df.read <setting "lr">

// The trained weight is packed in each step, and its update is one kernel.
// STEP-LABEL: func @backward
// STEP:       %[[W:.*]] = df.read <value "w">
// STEP:       df.fused(%[[W]])
// STEP:       df.pack
// STEP-LABEL: func @update
// STEP:       :3 = df.fused({{.*}}) into [#df.place<output 2 at 0>, #df.place<output {{[01]}} at 0>, #df.place<output
// STEP-NOT:   df.fused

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
