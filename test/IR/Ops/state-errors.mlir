// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{[1, 1] is not a permutation of its axes}}
df.variable parameter "w" axes [1, 1] = dense<0.0> : tensor<2x2xf32>

// -----

// expected-error @below {{must be a tensor of f32 or f64, but is}}
df.variable parameter "w" = dense<0> : tensor<2xi32>

// -----

// expected-error @below {{must be a tensor, but is}}
df.frozen "w" = dense<0.0> : vector<2xf32>

// -----

// expected-error @below {{the dropout must be in [0, 1), but is 1}}
df.adapter "fc" of "w" alpha 16.0 dropout 1.0

// -----

// expected-error @below {{needs an original tensor, an element type, and a stride for each size}}
df.frozen "w" {original = tensor<2xf32>} = dense<0.0> : tensor<2xf32>

// -----

// expected-error @below {{the class weights must be a constant vector of f64}}
df.training cross_entropy of 0 optimizer sgd {class_weights = dense<1.0> : tensor<3xf32>}
