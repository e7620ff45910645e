// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2xi32>) {
  // expected-error @below {{'exp' does not take int32}}
  %y = df.unary exp %x : tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<2xi1>) {
  // expected-error @below {{'add' does not take bool}}
  %y = df.binary add %x, %x : tensor<2xi1>
  return
}

// -----

func.func @f(%x: tensor<2xi1>) {
  // expected-error @below {{result must have shape [2], but has [3]}}
  %y = df.cast %x : tensor<2xi1> -> tensor<3xf32>
  return
}

// -----

func.func @narrow(%x: tensor<4xi4>) {
  // expected-error @below {{'add' does not take int4}}
  %y = df.binary add %x, %x : tensor<4xi4>
  return
}

// -----

func.func @shift(%x: tensor<4xi8>) {
  // expected-error @below {{'shift_left' does not take int8}}
  %y = df.binary shift_left %x, %x : tensor<4xi8>
  return
}
