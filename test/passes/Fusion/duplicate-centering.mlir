// RUN: dropforge-opt %s --df-duplicate-centering | FileCheck %s

// CHECK-LABEL: func @centre
// CHECK:       %[[FIRST:.*]] = df.binary sub
// CHECK-NEXT:  %[[SECOND:.*]] = df.binary sub
// CHECK-NEXT:  df.unary exp %[[SECOND]]
// CHECK-NEXT:  df.unary abs %[[FIRST]]
func.func @centre(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %mean = df.reduce mean %x axes [0] : tensor<4xf32> -> tensor<1xf32>
  %wide = df.broadcast %mean : tensor<1xf32> -> tensor<4xf32>
  %centred = df.binary sub %x, %wide : tensor<4xf32>
  %a = df.unary exp %centred : tensor<4xf32>
  %b = df.unary abs %centred : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL:   func @stored_halves
// CHECK-COUNT-2: df.cast %arg0
// CHECK:         df.matmul
// CHECK-NEXT:    df.cast
// CHECK-NOT:     df.cast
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

// No reduction keeps %x in memory, so storing the difference costs no more than storing %x would.
// CHECK-LABEL: func @no_reduction_reads_the_input
// CHECK:       %[[ONLY:.*]] = df.binary sub
// CHECK-NEXT:  df.unary exp %[[ONLY]]
// CHECK-NEXT:  df.unary abs %[[ONLY]]
func.func @no_reduction_reads_the_input(%x: tensor<4xf32>, %shift: tensor<1xf32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %wide = df.broadcast %shift : tensor<1xf32> -> tensor<4xf32>
  %shifted = df.binary sub %x, %wide : tensor<4xf32>
  %a = df.unary exp %shifted : tensor<4xf32>
  %b = df.unary abs %shifted : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// Both readers read the bytes, and so the floats are never stored.
// CHECK-LABEL:   func @dequantized_bytes
// CHECK-COUNT-2: df.cast %arg0
// CHECK-COUNT-2: df.binary mul
func.func @dequantized_bytes(%codes: tensor<4xui8>, %scale: tensor<f32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %scales = df.broadcast %scale : tensor<f32> -> tensor<4xf32>
  %wide = df.cast %codes : tensor<4xui8> -> tensor<4xf32>
  %x = df.binary mul %wide, %scales : tensor<4xf32>
  %a = df.unary exp %x : tensor<4xf32>
  %b = df.unary abs %x : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: func @integer_sums_are_no_smaller
// CHECK:       df.cast
// CHECK-NOT:   df.cast
func.func @integer_sums_are_no_smaller(%sums: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %x = df.cast %sums : tensor<4xi32> -> tensor<4xf32>
  %a = df.unary exp %x : tensor<4xf32>
  %b = df.unary abs %x : tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL:   func @one_hot
// CHECK-COUNT-2: df.compare eq
func.func @one_hot(%labels: tensor<4x1xi64>, %x: tensor<4x9xf32>) -> (tensor<4x9xf32>, tensor<4x9xf32>) {
  %classes = df.iota axis 1 : tensor<4x9xi64>
  %wide = df.broadcast %labels : tensor<4x1xi64> -> tensor<4x9xi64>
  %mask = df.compare eq %classes, %wide : tensor<4x9xi64>
  %a = df.select %mask, %x, %x : tensor<4x9xf32>
  %b = df.select %mask, %a, %x : tensor<4x9xf32>
  return %a, %b : tensor<4x9xf32>, tensor<4x9xf32>
}
