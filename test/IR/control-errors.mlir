// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @symbol() {
  // expected-error @+1 {{binds exactly one data-dependent symbol}}
  df.bind batch = 3
  return
}

// -----

func.func @element(%x: tensor<2xi64>) {
  // expected-error @+1 {{cannot read integer 2 of}}
  df.bind size(n) = %x[2] : tensor<2xi64>
  return
}

// -----

func.func @counter(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @+1 {{needs a data-dependent size for the iteration count}}
  %r:2 = df.while(%c, %x) sizes [i] to [size(steps)] : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %a : tensor<i1>, tensor<2xf32>
  }
  return
}

// -----

func.func @grows(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @+1 {{value 1 does not keep the type}}
  %r:2 = df.while(%c, %x) sizes [size(i)] to [size(steps)] : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %other : tensor<i1>, tensor<3xf32>
  }
  return
}

// -----

func.func @unlisted(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @+1 {{must list each axis that varies, in order}}
  %r:2 = df.while(%c, %x) sizes [size(i), size(n)] to [size(steps), size(m)]
      : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %a : tensor<i1>, tensor<2xf32>
  }
  return
}

// -----

func.func @condition(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs a condition}}
  %r = df.while(%x) sizes [size(i)] to [size(steps)] : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%a: tensor<2xf32>):
    df.yield %a : tensor<2xf32>
  }
  return
}

// -----

func.func @stack(%c: tensor<i1>) {
  // expected-error @+1 {{must stack the yielded values that it does not carry}}
  %r:2 = df.while(%c) sizes [size(i)] to [size(steps)] : (tensor<i1>) -> (tensor<i1>, tensor<i1>) {
  ^bb0(%on: tensor<i1>):
    df.yield %on, %on : tensor<i1>, tensor<i1>
  }
  return
}
