// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-add-loss | FileCheck %s

// A built-in loss needs only the labels.
// CHECK-LABEL: func @weigh
// CHECK-SAME:  (%{{[^ ]*}} tensor<4xi64> {df.name = "labels"}) -> (tensor<f64> {df.name = "count"})
// CHECK:       df.compare ne
module attributes {df.mode = #df.mode<training>} {
  df.training cross_entropy of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<4x2xf32>
  func.func @forward(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
    %w = df.read <value "w"> : tensor<4x2xf32>
    %y = df.binary mul %x, %w : tensor<4x2xf32>
    return %y : tensor<4x2xf32>
  }
}

// -----

// Of the model's own, only what it divides by is computed.
// CHECK-LABEL: func @weigh
// CHECK-SAME:  %{{.*}}: tensor<4xf32>, %[[MASK:.*]]: tensor<4xf32>)
// CHECK-NEXT:  df.reduce sum %[[MASK]]
// CHECK-NOT:   df.binary
// CHECK:       return
module attributes {df.mode = #df.mode<training>} {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<4xf32>
  func.func @forward(%x: tensor<4xf32>, %mask: tensor<4xf32>) -> tensor<1xf32> {
    %w = df.read <value "w"> : tensor<4xf32>
    %y = df.binary mul %x, %w : tensor<4xf32>
    %total = df.reduce sum %y axes [0] : tensor<4xf32> -> tensor<1xf32>
    %count = df.reduce sum %mask axes [0] : tensor<4xf32> -> tensor<1xf32>
    %loss = df.binary div %total, %count : tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}

// -----

// CHECK: df.training output of 0 optimizer sgd reduction sum
module attributes {df.mode = #df.mode<training>} {
  df.training output of 0 optimizer sgd
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce sum %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}

// -----

// CHECK: df.training output of 0 optimizer sgd reduction unknown
module attributes {df.mode = #df.mode<training>} {
  df.training output of 0 optimizer sgd
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce max %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}

// -----

// A stated reduction fills in for a proof.
// CHECK: df.training output of 0 optimizer sgd reduction sum stated_reduction sum
module attributes {df.mode = #df.mode<training>} {
  df.training output of 0 optimizer sgd stated_reduction sum
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce max %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}

// -----

module attributes {df.mode = #df.mode<training>} {
  // expected-error @+1 {{--loss-reduction is mean, but the loss is a sum over the examples}}
  df.training output of 0 optimizer sgd stated_reduction mean
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce sum %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}
