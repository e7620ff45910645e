// RUN: dropforge-opt %s --df-reduce-vector-products | FileCheck %s

// CHECK-LABEL: func @vectors
// CHECK:       df.reduce sum {{.*}} axes [1] : tensor<1x64x100xf32>
// CHECK:       df.reduce sum {{.*}} axes [2] : tensor<1x100x64xf32>
// CHECK:       df.reduce sum {{.*}} axes [2] : tensor<1x100x64xf32>
// CHECK-NOT:   df.matmul
func.func @vectors(%row: tensor<1x64xf32>, %column: tensor<64x1xf32>, %wide: tensor<64x100xf32>,
                   %tall: tensor<100x64xf32>) {
  %a = df.matmul %row, %wide : (tensor<1x64xf32>, tensor<64x100xf32>) -> tensor<1x100xf32>
  %t = df.transpose %tall [1, 0] : tensor<100x64xf32> -> tensor<64x100xf32>
  %b = df.matmul %row, %t : (tensor<1x64xf32>, tensor<64x100xf32>) -> tensor<1x100xf32>
  %c = df.matmul %tall, %column : (tensor<100x64xf32>, tensor<64x1xf32>) -> tensor<100x1xf32>
  return
}

// A constant is packed at compile time, two rows share the packing, and a short row fills no vector.
// CHECK-LABEL:   func @gemms_stay
// CHECK-COUNT-3: df.matmul
func.func @gemms_stay(%row: tensor<1x64xf32>, %rows: tensor<2x64xf32>, %b: tensor<64x8xf32>,
                      %short: tensor<8x1xf32>) {
  %w = df.constant dense<1.0> : tensor<64x8xf32>
  %x = df.matmul %row, %w : (tensor<1x64xf32>, tensor<64x8xf32>) -> tensor<1x8xf32>
  %y = df.matmul %rows, %b : (tensor<2x64xf32>, tensor<64x8xf32>) -> tensor<2x8xf32>
  %z = df.matmul %b, %short : (tensor<64x8xf32>, tensor<8x1xf32>) -> tensor<64x1xf32>
  return
}
