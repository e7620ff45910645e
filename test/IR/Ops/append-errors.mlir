// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @append(%past: tensor<3x4xf32>, %rows: tensor<2x5xf32>) {
  // expected-error @below {{rows must have shape [2, 4], but has [2, 5]}}
  %next = df.append %past, %rows : (tensor<3x4xf32>, tensor<2x5xf32>)
      -> tensor<5x4xf32>
  return
}

// -----

func.func @append(%past: tensor<3x4xf32>, %rows: tensor<2x4xf32>) {
  // expected-error @below {{must have shape [5, 4], but has [6, 4]}}
  %next = df.append %past, %rows : (tensor<3x4xf32>, tensor<2x4xf32>)
      -> tensor<6x4xf32>
  return
}

// -----

func.func @append(%past: tensor<3xf32>, %rows: tensor<?xf32, #df.dims<size(n)>>) {
  // expected-error @below {{needs sizes that are known when the run starts}}
  %next = df.append %past, %rows : (tensor<3xf32>, tensor<?xf32, #df.dims<size(n)>>)
      -> tensor<?xf32, #df.dims<size(n) + 3>>
  return
}

// -----

// expected-error @below {{the state in argument 0 must be a tensor, with a #df.dims of its rank}}
func.func private @f(tensor<4xf32> {df.state = #df.dims<4, 4>}) -> tensor<4xf32>

// -----

// expected-error @below {{has no axis 1 : i64 to grow along}}
func.func private @f(tensor<4xf32> {df.state = #df.dims<4>, df.grows = 1}) -> tensor<4xf32>

// -----

// expected-error @below {{must come after the inputs that are not state}}
func.func private @f(tensor<4xf32> {df.state = #df.dims<4>}, tensor<4xf32>) -> tensor<4xf32>

// -----

// expected-error @below {{needs a result of its rank and element type}}
func.func private @f(tensor<4xf32> {df.state = #df.dims<4>}) -> tensor<4xi32>
