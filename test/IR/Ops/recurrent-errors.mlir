// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{needs an input and a recurrence of 3 axes}}
  %y, %h = df.recurrent tanh %x, %x, %x, %x from %x
      : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x3x3xf32>) {
  // expected-error @below {{needs one or two directions, and the type}}
  %y, %h = df.recurrent tanh %x, %x, %x, %x from %x
      : (tensor<3x3x3xf32>, tensor<3x3x3xf32>, tensor<3x3x3xf32>, tensor<3x3x3xf32>,
         tensor<3x3x3xf32>) -> (tensor<3x3x3xf32>, tensor<3x3x3xf32>)
  return
}
