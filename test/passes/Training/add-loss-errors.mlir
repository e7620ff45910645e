// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-add-loss

module {
  // expected-error @below {{reads an output that '@forward' does not have}}
  df.training mse of 1 optimizer sgd
  func.func @forward(%x: tensor<4xf32> {df.name = "x"}) -> (tensor<4xf32> {df.name = "y"}) {
    return %x : tensor<4xf32>
  }
}

// -----

module {
  // expected-error @below {{the loss reads the output 'y', which must hold floats, but is int64}}
  df.training mse of 0 optimizer sgd
  func.func @forward(%x: tensor<4xi64> {df.name = "x"}) -> (tensor<4xi64> {df.name = "y"}) {
    return %x : tensor<4xi64>
  }
}

// -----

module {
  // expected-error @below {{the loss reads the output 'y', which must be one number, but has shape [4]}}
  df.training output of 0 optimizer sgd
  func.func @forward(%x: tensor<4xf32> {df.name = "x"}) -> (tensor<4xf32> {df.name = "y"}) {
    return %x : tensor<4xf32>
  }
}

// -----

module {
  // expected-error @below {{the loss reads the output 'y', whose shape [4, 2] has no class axis 2}}
  df.training cross_entropy of 0 class_axis 2 optimizer sgd
  func.func @forward(%x: tensor<4x2xf32> {df.name = "x"}) -> (tensor<4x2xf32> {df.name = "y"}) {
    return %x : tensor<4x2xf32>
  }
}

// -----

module {
  // expected-error @below {{which has 2 classes on axis -1, but CompileOptions::classWeights has 3 weights}}
  df.training cross_entropy of 0 optimizer sgd {class_weights = dense<1.0> : tensor<3xf64>}
  func.func @forward(%x: tensor<4x2xf32> {df.name = "x"}) -> (tensor<4x2xf32> {df.name = "y"}) {
    return %x : tensor<4x2xf32>
  }
}

// -----

module {
  // expected-error @below {{adds an input named 'labels', but the model has one already}}
  df.training mse of 0 optimizer sgd
  func.func @forward(%x: tensor<4xf32> {df.name = "labels"}) -> (tensor<4xf32> {df.name = "y"}) {
    return %x : tensor<4xf32>
  }
}

// -----

module attributes {df.mode = #df.mode<training>} {
  // expected-error @+1 {{lossReduction set to 'mean' does not fit the loss, which is a sum over the examples}}
  df.training output of 0 optimizer sgd stated_reduction mean
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce sum %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}
