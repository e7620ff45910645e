// RUN: dropforge-opt %s --split-input-file --df-add-optimizer | FileCheck %s

// A running statistic gets no update.
// CHECK-LABEL: module @adamw
// CHECK:       func @accumulate() -> (tensor<2xf32> {df.writes = #df.state<gradient "w">})
// CHECK:       func @norm() -> (tensor<f64>
// CHECK:       func @update() -> ({{.*}}first_moment "w"{{.*}}second_moment "w"{{.*}}value "w">})
// CHECK:       df.read <setting "gradient_scale.w"> : tensor<f32>
// CHECK:       df.read <setting "step_size.w"> : tensor<f32>
// CHECK-NOT:   "mean"
module @adamw {
  df.training mse of 0 optimizer adamw
  df.variable parameter "w" = dense<1.0> : tensor<2xf32>
  df.variable statistic "mean" = dense<0.0> : tensor<2xf32>
}

// -----

// CHECK-LABEL: module @sgd
// CHECK:       func @update() -> ({{.*}}first_moment "w"{{.*}}value "w"
// CHECK:       func @update_without_momentum() -> (tensor<2xf32> {df.writes = #df.state<value "w">})
// CHECK-NOT:   first_moment
module @sgd {
  df.training mse of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<2xf32>
}

// -----

// CHECK-LABEL: module @untrained
// CHECK-NOT:   func
module @untrained {
  df.variable parameter "w" = dense<1.0> : tensor<2xf32>
}

// -----

// A GPU updates the block of all parameters, and looks up the factors of each line's owner.
// CHECK-LABEL: module @gpu
// CHECK:       func @update_without_momentum() -> (tensor<3x16xf32> {df.writes = #df.state<value "">})
// CHECK:       df.read <setting "step_size"> : tensor<2x2xf32>
// CHECK:       df.read <setting "line_owners"> : tensor<3xi32>
// CHECK:       df.gather {{.*}} {in_bounds}
module @gpu attributes {df.target = #df.target<gpu = <architecture = "sm_80">>} {
  df.training mse of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<2x9xf32>
  df.variable parameter "b" = dense<1.0> : tensor<2xf32>
}
