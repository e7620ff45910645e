// RUN: dropforge-opt %s --split-input-file --df-recompute | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: dropforge-opt %s --split-input-file --df-recompute=segments | FileCheck %s --check-prefixes=CHECK,SEGMENTS

// The sigmoid's operand is kept anyway, and the cast depends only on a frozen weight.
// CHECK-LABEL: func @backward
// CHECK:      %[[H:.+]] = df.matmul %arg0
// CHECK:      df.reduce sum
// CHECK-NEXT: %[[S:.+]] = df.unary sigmoid %[[H]]
// CHECK-NEXT: %[[D:.+]] = df.binary mul %[[S]], %[[H]]
// CHECK-NEXT: %[[W:.+]] = df.cast
// CHECK-NEXT: df.matmul %[[D]], %[[W]]
df.training mse of 0 optimizer sgd
func.func @backward(%x: tensor<4x4xf32>) -> (tensor<1x1xf32>, tensor<4x4xf32>) {
  %codes = df.constant dense<3> : tensor<4x4xi8>
  %w = df.cast %codes : tensor<4x4xi8> -> tensor<4x4xf32>
  %h = df.matmul %x, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %s = df.unary sigmoid %h : tensor<4x4xf32>
  %loss = df.reduce sum %s axes [0, 1] : tensor<4x4xf32> -> tensor<1x1xf32>
  %d = df.binary mul %s, %h : tensor<4x4xf32>
  %dx = df.matmul %d, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %loss, %dx : tensor<1x1xf32>, tensor<4x4xf32>
}

// -----

// The cut is at the narrow value between two wide ones. The last segment is not repeated.
// CHECK-LABEL: func @backward
// CHECK:         %[[A:.+]] = df.matmul %arg0, %arg1
// CHECK:         %[[C:.+]] = df.matmul %{{.+}}, %arg1
// CHECK:         df.reduce sum
// CHECK-NEXT:    %[[D:.+]] = df.unary neg %[[C]]
// KEPT-NEXT:     df.binary mul %[[D]], %[[A]]
// SEGMENTS-NEXT: %[[AGAIN:.+]] = df.matmul %arg0, %arg1
// SEGMENTS-NEXT: df.binary mul %[[D]], %[[AGAIN]]
df.training mse of 0 optimizer sgd
func.func @backward(%x: tensor<8x2xf32>, %up: tensor<2x64xf32>, %down: tensor<64x2xf32>) -> (tensor<1x1xf32>, tensor<8x64xf32>) {
  %a = df.matmul %x, %up : (tensor<8x2xf32>, tensor<2x64xf32>) -> tensor<8x64xf32>
  %b = df.matmul %a, %down : (tensor<8x64xf32>, tensor<64x2xf32>) -> tensor<8x2xf32>
  %c = df.matmul %b, %up : (tensor<8x2xf32>, tensor<2x64xf32>) -> tensor<8x64xf32>
  %loss = df.reduce sum %c axes [0, 1] : tensor<8x64xf32> -> tensor<1x1xf32>
  %d = df.unary neg %c : tensor<8x64xf32>
  %e = df.binary mul %d, %a : tensor<8x64xf32>
  return %loss, %e : tensor<1x1xf32>, tensor<8x64xf32>
}
