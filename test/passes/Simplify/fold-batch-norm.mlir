// RUN: dropforge-opt %s --df-fold-batch-norm --df-fold-constants | FileCheck %s

// The gain is 4 / sqrt(3 + 1) = 2, and the shift is 4 - (3 - 1) * 2 = 0 and 4 - (3 - 2) * 2 = 2.
// CHECK-LABEL: func @scales_the_weights
// CHECK-DAG:     %[[W:.+]] = df.constant dense<{{\[\[}}2.000000e+00, 4.000000e+00], [6.000000e+00, 8.000000e+00]]>
// CHECK-DAG:     df.constant dense<[0.000000e+00, 2.000000e+00]>
// CHECK-DAG:     %[[P:.+]] = df.matmul %arg0, %[[W]]
// CHECK:         %[[Y:.+]] = df.binary add %[[P]]
// CHECK-NEXT:    return %[[Y]]
func.func @scales_the_weights(%x: tensor<5x2xf32>) -> tensor<5x2xf32> {
  %w = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %b = df.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %three = df.constant dense<3.0> : tensor<2xf32>
  %four = df.constant dense<4.0> : tensor<2xf32>
  %p = df.matmul %x, %w : (tensor<5x2xf32>, tensor<2x2xf32>) -> tensor<5x2xf32>
  %bias = df.broadcast %b : tensor<2xf32> -> tensor<5x2xf32>
  %s = df.binary add %p, %bias : tensor<5x2xf32>
  %y = df.batch_norm %s, %four, %four, %three, %three epsilon 1.0 : tensor<5x2xf32>, tensor<2xf32>
  return %y : tensor<5x2xf32>
}

// CHECK-LABEL: func @another_reader_keeps_the_weights
// CHECK:         %[[P:.+]] = df.matmul
// CHECK-NOT:     df.matmul
// CHECK:         df.binary sub %[[P]]
// CHECK:         df.binary mul
// CHECK:         df.binary add
func.func @another_reader_keeps_the_weights(%x: tensor<5x2xf32>) -> (tensor<5x2xf32>, tensor<5x2xf32>) {
  %w = df.constant dense<1.0> : tensor<2x2xf32>
  %v = df.constant dense<3.0> : tensor<2xf32>
  %p = df.matmul %x, %w : (tensor<5x2xf32>, tensor<2x2xf32>) -> tensor<5x2xf32>
  %y = df.batch_norm %p, %v, %v, %v, %v epsilon 1.0 : tensor<5x2xf32>, tensor<2xf32>
  return %y, %p : tensor<5x2xf32>, tensor<5x2xf32>
}
