// RUN: dropforge-opt %s --split-input-file --df-hoist-slices | FileCheck %s

// CHECK-LABEL: func @loss
// CHECK:      %[[ROWS:.+]] = df.slice %arg0 from [0, 0] step [1, 1] : tensor<5x3xf32> -> tensor<4x3xf32>
// CHECK-NEXT: %[[P:.+]] = df.matmul %[[ROWS]], %arg1
// CHECK-NEXT: %[[B:.+]] = df.broadcast %arg2 : tensor<9xf32> -> tensor<4x9xf32>
// CHECK-NEXT: %[[Y:.+]] = df.binary add %[[P]], %[[B]]
// CHECK-NEXT: return %[[Y]]
df.training mse of 0 optimizer sgd
func.func @loss(%x: tensor<5x3xf32>, %w: tensor<3x9xf32>, %bias: tensor<9xf32>) -> tensor<4x9xf32> {
  %p = df.matmul %x, %w : (tensor<5x3xf32>, tensor<3x9xf32>) -> tensor<5x9xf32>
  %b = df.broadcast %bias : tensor<9xf32> -> tensor<5x9xf32>
  %y = df.binary add %p, %b : tensor<5x9xf32>
  %s = df.slice %y from [0, 0] step [1, 1] : tensor<5x9xf32> -> tensor<4x9xf32>
  return %s : tensor<4x9xf32>
}

// -----

// A slice of columns stays, and so does one of a result that is also read whole.
// CHECK-LABEL: func @loss
// CHECK-NEXT: df.matmul %arg0
// CHECK-NEXT: df.slice
// CHECK-NEXT: df.matmul %arg0
// CHECK-NEXT: df.slice
df.training mse of 0 optimizer sgd
func.func @loss(%x: tensor<5x3xf32>, %w: tensor<3x9xf32>) -> (tensor<5x8xf32>, tensor<4x9xf32>, tensor<5x9xf32>) {
  %p = df.matmul %x, %w : (tensor<5x3xf32>, tensor<3x9xf32>) -> tensor<5x9xf32>
  %s = df.slice %p from [0, 0] step [1, 1] : tensor<5x9xf32> -> tensor<5x8xf32>
  %q = df.matmul %x, %w : (tensor<5x3xf32>, tensor<3x9xf32>) -> tensor<5x9xf32>
  %t = df.slice %q from [0, 0] step [1, 1] : tensor<5x9xf32> -> tensor<4x9xf32>
  return %s, %t, %q : tensor<5x8xf32>, tensor<4x9xf32>, tensor<5x9xf32>
}
