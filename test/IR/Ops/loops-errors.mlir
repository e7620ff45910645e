// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @scan_that_changes_its_carried_type(%start: tensor<f32>, %xs: tensor<3x2xf32>) {
  // expected-error @below {{must stack what its steps yield, with the carried values first}}
  %ys = df.scan(%start, %xs) carried 1 : (tensor<f32>, tensor<3x2xf32>) -> tensor<3x2xf32> {
  ^bb0(%h: tensor<f32>, %x: tensor<2xf32>):
    df.yield %x : tensor<2xf32>
  }
  return
}

// -----

func.func @recursion(%xs: tensor<3xf32>) {
  // expected-error @below {{calls @recursion, which is not defined before it}}
  %ys = df.outlined_scan @recursion(%xs) carried 0 shared 0 : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @counter(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @below {{needs a data-dependent size for the iteration count, and a final one for each of its sizes}}
  %r:2 = df.while(%c, %x) sizes [i] to [size(steps)] : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %a : tensor<i1>, tensor<2xf32>
  }
  return
}

// -----

func.func @grows(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @below {{value 1 does not keep the type}}
  %r:2 = df.while(%c, %x) sizes [size(i)] to [size(steps)] : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %other : tensor<i1>, tensor<3xf32>
  }
  return
}

// -----

func.func @unlisted(%c: tensor<i1>, %x: tensor<2xf32>, %other: tensor<3xf32>) {
  // expected-error @below {{must list each axis that varies, in order}}
  %r:2 = df.while(%c, %x) sizes [size(i), size(n)] to [size(steps), size(m)]
      : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<2xf32>) {
  ^bb0(%on: tensor<i1>, %a: tensor<2xf32>):
    df.yield %on, %a : tensor<i1>, tensor<2xf32>
  }
  return
}

// -----

func.func @condition(%x: tensor<2xf32>) {
  // expected-error @below {{needs a condition, an argument for each input, and a result for each yielded value}}
  %r = df.while(%x) sizes [size(i)] to [size(steps)] : (tensor<2xf32>) -> tensor<2xf32> {
  ^bb0(%a: tensor<2xf32>):
    df.yield %a : tensor<2xf32>
  }
  return
}

// -----

func.func @stack(%c: tensor<i1>) {
  // expected-error @below {{must stack the yielded values that it does not carry}}
  %r:2 = df.while(%c) sizes [size(i)] to [size(steps)] : (tensor<i1>) -> (tensor<i1>, tensor<i1>) {
  ^bb0(%on: tensor<i1>):
    df.yield %on, %on : tensor<i1>, tensor<i1>
  }
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @below {{needs a sequence}}
  %ys = df.scan(%x) carried 1 : (tensor<f32>) -> tensor<3xf32> {
  ^bb0(%h: tensor<f32>):
    df.yield %h : tensor<f32>
  }
  return
}

// -----

func.func @f(%xs: tensor<3xf32>) {
  // expected-error @below {{body must end in a 'df.yield'}}
  %ys = df.scan(%xs) carried 0 : (tensor<3xf32>) -> tensor<3xf32> {
  ^bb0(%x: tensor<f32>):
    llvm.unreachable
  }
  return
}

// -----

func.func @f(%xs: tensor<3xf32>) {
  // expected-error @below {{needs an argument for each input, and a stack for each yielded value}}
  %ys = df.scan(%xs) carried 0 : (tensor<3xf32>) -> tensor<3xf32> {
  ^bb0(%x: tensor<f32>, %extra: tensor<f32>):
    df.yield %x : tensor<f32>
  }
  return
}

// -----

func.func @f(%xs: tensor<3xf32>) {
  // expected-error @below {{input 0 does not fit the step's 'tensor<2xf32>'}}
  %ys = df.scan(%xs) carried 0 : (tensor<3xf32>) -> tensor<3x2xf32> {
  ^bb0(%x: tensor<2xf32>):
    df.yield %x : tensor<2xf32>
  }
  return
}

// -----

func.func private @step(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}
func.func @f(%xs: tensor<3xf32>) {
  // expected-error @below {{needs one place for each result}}
  %ys = df.outlined_scan @step(%xs) carried 0 shared 0 into [] : (tensor<3xf32>) -> tensor<3xf32>
  return
}
