// RUN: dropforge-opt %s --split-input-file --df-add-loss | FileCheck %s

// CHECK-LABEL: func @measure
// CHECK-SAME:  {df.name = "output"}, {{.*}} {df.name = "labels"}
// CHECK-SAME:  "loss"{{.*}}"count"{{.*}}"correct"
// CHECK-LABEL: func @loss
// CHECK-SAME:  tensor<4xi64> {df.name = "labels"}) -> (tensor<f64> {df.name = "loss"})
// CHECK:       df.check {{.*}} "the label {} is out of range for 2 classes"
// CHECK:       df.softmax log
module attributes {df.mode = #df.mode<training>} {
  df.training cross_entropy of 0 optimizer adamw
  df.variable parameter "w" = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  func.func @forward(%x: tensor<4x3xf32>) -> tensor<4x2xf32> {
    %w = df.read <value "w"> : tensor<2x3xf32>
    %t = df.transpose %w [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    %y = df.matmul %x, %t : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
    return %y : tensor<4x2xf32>
  }
}

// -----

// To count its terms, a built-in loss needs only the labels.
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

// With class weights, a label counts as its weight. Smoothing adds the mean over all classes.
// CHECK-LABEL: func @weigh
// CHECK:       df.gather
// CHECK-LABEL: func @loss
// CHECK:       df.softmax log
// CHECK:       df.reduce mean
module attributes {df.mode = #df.mode<training>} {
  df.training cross_entropy of 0 optimizer sgd
      {class_weights = dense<[1.0, 3.0]> : tensor<2xf64>, label_smoothing = 0.1 : f64}
  func.func @forward(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
    return %x : tensor<4x2xf32>
  }
}

// -----

// For a loss of the model's own, @weigh computes only what that loss divides by.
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

// A stated reduction decides where the analysis can prove none.
// CHECK: df.training output of 0 optimizer sgd reduction sum stated_reduction sum
module attributes {df.mode = #df.mode<training>} {
  df.training output of 0 optimizer sgd stated_reduction sum
  func.func @forward(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
    %loss = df.reduce max %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
    return %loss : tensor<1xf32>
  }
}

// -----

// A module without a df.training gets no loss.
// CHECK:      module @untrained
// CHECK-NEXT:   func @forward(%arg0: tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT:     return %arg0
// CHECK-NOT:  func
module @untrained {
  func.func @forward(%x: tensor<4xf32>) -> tensor<4xf32> {
    return %x : tensor<4xf32>
  }
}
