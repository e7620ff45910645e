// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{[1, 1] is not a permutation of its axes}}
df.variable parameter "w" axes [1, 1] = dense<0.0> : tensor<2x2xf32>

// -----

// expected-error @below {{must be a tensor of f32 or f64, but is}}
df.variable parameter "w" = dense<0> : tensor<2xi32>

// -----

// expected-error @below {{the replaced weight "w" must be a constant tensor}}
df.training mse of 0 optimizer sgd {replaced = {w = 1 : i32}}
