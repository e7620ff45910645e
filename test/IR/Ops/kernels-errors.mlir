// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{body must yield the types of the results}}
  %y = df.fused(%x) : (tensor<4xf32>) -> tensor<5xf32> {
  ^bb0(%a: tensor<4xf32>):
    df.yield %a : tensor<4xf32>
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{launches @nothing, which is not defined}}
  df.launch @nothing() into [] {checks = [], nodes = ""} : () -> ()
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{body's arguments must have the types of the inputs}}
  %y = df.fused(%x) : (tensor<4xf32>) -> tensor<5xf32> {
  ^bb0(%a: tensor<5xf32>):
    df.yield %a : tensor<5xf32>
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{needs one place for each result}}
  %y = df.fused(%x) into [] : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%a: tensor<4xf32>):
    df.yield %a : tensor<4xf32>
  }
  return
}

// -----

func.func private @kernel() -> tensor<4xf32>
func.func @f() {
  // expected-error @below {{needs one place for each result}}
  %y = df.launch @kernel() into [] {checks = [], nodes = ""} : () -> tensor<4xf32>
  return
}
