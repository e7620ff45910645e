// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{reads index 5 of an axis of size 4}}
  %y = df.slice %x from [1] step [2] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{start must have rank 1, but has 2}}
  %y = df.slice %x from [0, 0] step [1] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{cannot put 4 elements at 2 in an axis of size 5}}
  %y = df.pad %x low [2] : tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{result must have shape [8], but has [7]}}
  %y = df.concat %x, %x axis 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{needs at least one index}}
  %y = df.gather %x[] axis 0 : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x3xf32>, %i: tensor<5xi64>) {
  // expected-error @below {{result must have shape [5, 3], but has [5]}}
  %y = df.gather %x[%i] axis 0 : (tensor<4x3xf32>, tensor<5xi64>) -> tensor<5xf32>
  return
}
