// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-choose-state-layout | FileCheck %s

// CHECK:      df.variable parameter "w" axes [1, 0] = dense<{{\[\[}}1.0{{.*}}, 4.0{{.*}} : tensor<3x2xf32>
// CHECK:      %[[W:.*]] = df.read <value "w"> : tensor<3x2xf32>
// CHECK-NEXT: df.matmul %arg0, %[[W]]
module attributes {df.remarks} {
  df.training mse of 0 optimizer sgd
  df.variable parameter "w" = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : tensor<2x3xf32>
  func.func @loss(%x: tensor<4x3xf32>) -> tensor<4x2xf32> {
    %w = df.read <value "w"> : tensor<2x3xf32>
    %t = df.transpose %w [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    %y = df.matmul %x, %t : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
    return %y : tensor<4x2xf32>
  }
}

// -----

// The readers of a tied weight disagree.
// CHECK: df.variable parameter "tied" = dense
// CHECK: df.transpose
module attributes {df.remarks} {
  df.training mse of 0 optimizer sgd
  df.variable parameter "tied" = dense<1.0> : tensor<2x3xf32>
  func.func @loss() -> tensor<2x2xf32> {
    %w = df.read <value "tied"> : tensor<2x3xf32>
    // expected-remark @below {{in training, the parameter 'tied' is transposed in each run, since another node reads it in another order of axes}}
    %t = df.transpose %w [1, 0] : tensor<2x3xf32> -> tensor<3x2xf32>
    %y = df.matmul %w, %t : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
    return %y : tensor<2x2xf32>
  }
}
