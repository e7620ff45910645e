// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-differentiate-inputs

// expected-error @+1 {{'df.direction' must be "forward" or "backward"}}
module attributes {df.direction = "sideways"} {
  func.func @main(%x: tensor<f32>, %n: tensor<i64>) -> tensor<f32> {
    return %x : tensor<f32>
  }
}

// -----

// expected-error @+1 {{'df.gradients_of' must list the positions of one or more float tensors of '@main'}}
module attributes {df.direction = "forward", df.gradients_of = array<i64: 1>,
                   df.gradients_from = array<i64: 0>} {
  func.func @main(%x: tensor<f32>, %n: tensor<i64>) -> tensor<f32> {
    return %x : tensor<f32>
  }
}

// -----

// expected-error @+1 {{a module with 'df.direction' must hold only '@main'}}
module attributes {df.direction = "forward"} {
  func.func @main(%x: tensor<f32>, %n: tensor<i64>) -> tensor<f32> {
    return %x : tensor<f32>
  }
  func.func private @other()
}

// -----

module attributes {df.direction = "forward", df.gradients_of = array<i64: 0>,
                   df.gradients_from = array<i64: 0>} {
  // expected-error @+1 {{the name 'gradient.x' is not free}}
  func.func @main(%x: tensor<f32> {df.name = "gradient.x"}) -> tensor<f32> {
    return %x : tensor<f32>
  }
}
