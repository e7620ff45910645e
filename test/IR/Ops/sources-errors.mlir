// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @below {{needs 16 bytes, but its resource has 0}}
  %y = df.constant dense_resource<missing> : tensor<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{has 1 values for 2 elements}}
  %y = df.dim [n] : tensor<2xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{axis 1 is outside a tensor of rank 1}}
  %y = df.iota axis 1 : tensor<2xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{value must be 'dense' or 'dense_resource'}}
  %y = df.constant sparse<[[0]], [1.0]> : tensor<4xf32>
  return
}
