// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-differentiate

module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<f32>
  func.func @loss() -> tensor<f32> {
    %w = df.read <value "w"> : tensor<f32>
    // expected-error @+1 {{this op has no gradient, and the parameter 'w' reaches the loss only}}
    %loss = df.unary round %w : tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<1xf32>
  func.func @loss() -> tensor<f32> {
    %w = df.read <value "w"> : tensor<1xf32>
    // expected-error @+1 {{'df.softmax_gradient' op lies between a parameter and the loss, but has no gradient}}
    %y = df.softmax_gradient %w, %w : tensor<1xf32>
    %loss = df.reshape %y : tensor<1xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

module {
  df.training output of 0 optimizer sgd
  // expected-error @below {{must return a floating-point scalar first}}
  func.func @loss(%x: tensor<2xf32>) -> tensor<2xf32> {
    return %x : tensor<2xf32>
  }
}

// -----

module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<0.5> : tensor<f32>
  func.func @loss(%x: tensor<f32>, %key: !df.key) -> tensor<f32> {
    %w = df.read <value "w"> : tensor<f32>
    // expected-error @below {{a dropout has no gradient for its ratio, which depends on a parameter}}
    %y, %mask = df.dropout %x, %w, %key site 0 : tensor<f32>
    return %y : tensor<f32>
  }
}

// -----

module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<4x1xf32>
  func.func @loss(%s: tensor<1xf32>) -> tensor<f32> {
    %w = df.read <value "w"> : tensor<4x1xf32>
    // expected-error @below {{the loss depends on the running statistics that this BatchNorm gives}}
    %y, %mean, %variance = df.batch_norm_training %w, %s, %s epsilon 1.0e-5 : tensor<4x1xf32>, tensor<1xf32>
    %loss = df.reshape %mean : tensor<1xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

!inside = tensor<?xf32, #df.dims<size(n)>>
!doubled = tensor<?xf32, #df.dims<2*size(n)>>
!after = tensor<?xf32, #df.dims<size(m)>>
module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<2xf32>
  func.func @loss(%start: tensor<i1>) -> tensor<f32> {
    %w = df.read <value "w"> : tensor<2xf32>
    // expected-error @below {{it has no gradient, since the shape of a value that it carries or gives depends on the run}}
    %loop:2 = df.while(%start, %w) sizes [size(i), size(n)] to [size(count), size(m)]
        : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, !after) {
    ^bb0(%again: tensor<i1>, %value: !inside):
      %next = df.concat %value, %value axis 0 : (!inside, !inside) -> !doubled
      df.yield %again, %next : tensor<i1>, !doubled
    }
    %sum = df.reduce sum %loop#1 axes [0] : !after -> tensor<1xf32>
    %loss = df.reshape %sum : tensor<1xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}
