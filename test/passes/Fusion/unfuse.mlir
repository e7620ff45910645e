// RUN: dropforge-opt %s --df-annotate-fusion --df-fuse --df-plan-memory --df-unfuse | FileCheck %s

// CHECK:      func @round_trip(%arg0: tensor<4xf32>) -> tensor<4xf32> {
// CHECK-NEXT:   %0 = df.unary exp %arg0 : tensor<4xf32>
// CHECK-NEXT:   %1 = df.softmax %0 : tensor<4xf32>
// CHECK-NEXT:   return %1
func.func @round_trip(%x: tensor<4xf32>) -> tensor<4xf32> {
  %e = df.unary exp %x : tensor<4xf32>
  %y = df.softmax %e : tensor<4xf32>
  return %y : tensor<4xf32>
}
