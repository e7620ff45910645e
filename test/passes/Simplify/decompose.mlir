// RUN: dropforge-opt %s --df-decompose | FileCheck %s
// RUN: dropforge-opt %s --df-decompose --cse --df-duplicate-centering | FileCheck %s --check-prefix=AGAIN

// Even positions read one tap of three, and odd ones the other two.
// CHECK-LABEL: func @phases
// CHECK:       %[[EVEN:.*]] = df.conv {{.*}} <size [1] stride [1] dilation [1] low [0] high [0]>
// CHECK:       %[[ODD:.*]] = df.conv {{.*}} <size [2] stride [1] dilation [1] low [0] high [1]>
// CHECK:       df.concat
// CHECK-NOT:   df.conv
func.func @phases(%y: tensor<1x4x5xf32>, %w: tensor<3x2x5xf32>) -> tensor<1x8x2xf32> {
  %x = df.conv_transpose %y, %w <size [3] stride [2] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x4x5xf32>, tensor<3x2x5xf32>) -> tensor<1x8x2xf32>
  return %x : tensor<1x8x2xf32>
}

// CHECK-LABEL:   func @batch
// CHECK-COUNT-2: df.reduce mean {{.*}} axes [0]
// CHECK-NOT:     df.batch_norm_training
func.func @batch(%x: tensor<4x8xf32>, %s: tensor<8xf32>) -> tensor<4x8xf32> {
  %y, %mean, %variance = df.batch_norm_training %x, %s, %s epsilon 1.0e-5 : tensor<4x8xf32>, tensor<8xf32>
  return %y : tensor<4x8xf32>
}

// AGAIN-LABEL: func @centre
// AGAIN:       %[[FIRST:.*]] = df.binary sub
// AGAIN-NEXT:  %[[SECOND:.*]] = df.binary sub
// AGAIN-NEXT:  df.unary exp %[[SECOND]]
// AGAIN-NEXT:  df.unary abs %[[FIRST]]
func.func @centre(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %mean = df.reduce mean %x axes [0] : tensor<4xf32> -> tensor<1xf32>
  %wide = df.broadcast %mean : tensor<1xf32> -> tensor<4xf32>
  %centred = df.binary sub %x, %wide : tensor<4xf32>
  %a = df.unary exp %centred : tensor<4xf32>
  %b = df.unary abs %centred : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// AGAIN-LABEL:   func @stored_halves
// AGAIN-COUNT-2: df.cast %arg0
// AGAIN:         df.matmul
// AGAIN-NEXT:    df.cast
// AGAIN-NOT:     df.cast
func.func @stored_halves(%x: tensor<4x4xf16>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %wide = df.cast %x : tensor<4x4xf16> -> tensor<4x4xf32>
  %a = df.unary exp %wide : tensor<4x4xf32>
  %b = df.unary abs %wide : tensor<4x4xf32>
  %product = df.matmul %x, %x : (tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  %epilogue = df.cast %product : tensor<4x4xf16> -> tensor<4x4xf32>
  %c = df.binary add %a, %epilogue : tensor<4x4xf32>
  %d = df.binary add %b, %epilogue : tensor<4x4xf32>
  return %c, %d : tensor<4x4xf32>, tensor<4x4xf32>
}
