// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{cannot broadcast [2] to [2, 3]}}
  %y = df.broadcast %x : tensor<2xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<?xf32, #df.dims<n>>) {
  // expected-error @below {{turns n elements into 2*n}}
  %y = df.reshape %x : tensor<?xf32, #df.dims<n>> -> tensor<?x2xf32, #df.dims<n, 2>>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{turns a size of 2 into 3}}
  %y = df.rebind %x : tensor<2xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @below {{[0, 0] is not a permutation of 2 axes}}
  %y = df.transpose %x [0, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @bitcast(%x: tensor<4xf32>) {
  // expected-error @below {{needs types of one width, but has float32 and int64}}
  %y = df.bitcast %x : tensor<4xf32> -> tensor<4xi64>
  return
}

// -----

func.func @stretch(%x: tensor<1xf32>) {
  // expected-error @below {{cannot stretch [1] to [3]}}
  %y = df.stretch %x : tensor<1xf32> -> tensor<3xf32>
  return
}
