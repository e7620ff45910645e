// RUN: dropforge-opt %s --df-prepack | FileCheck %s

// CHECK-LABEL: func @constant
// CHECK-NEXT:    df.constant dense<{{\[\[\[}}1, 2], [4, 5]], {{\[\[}}3, 0], [6, 0]]]>
// CHECK-NEXT:    return
func.func @constant() -> tensor<2x2x2xi32> {
  %w = df.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %p = df.pack %w : tensor<2x3xi32> -> tensor<2x2x2xi32>
  return %p : tensor<2x2x2xi32>
}

// CHECK-LABEL: func @filled
// CHECK-NEXT:    df.constant dense<7> : tensor<100x300x2xi32>
// CHECK-NEXT:    return
func.func @filled() -> tensor<100x300x2xi32> {
  %seven = df.constant dense<7> : tensor<i32>
  %w = df.broadcast %seven : tensor<i32> -> tensor<300x200xi32>
  %p = df.pack %w : tensor<300x200xi32> -> tensor<100x300x2xi32>
  return %p : tensor<100x300x2xi32>
}

// CHECK-LABEL: func @a_default_may_be_replaced
// CHECK-NEXT:    df.pack %arg0
func.func @a_default_may_be_replaced(%w: tensor<2x3xi32> {df.default = dense<1> : tensor<2x3xi32>})
    -> tensor<2x2x2xi32> {
  %p = df.pack %w : tensor<2x3xi32> -> tensor<2x2x2xi32>
  return %p : tensor<2x2x2xi32>
}

// The weight at (k, column) is 10 * k + column + 1. Zeros fill the last row and the last micro-panel.
// CHECK-LABEL:         func @four_bytes_for_each_column
// CHECK-NEXT{LITERAL}:   dense<[[[1, 11, 21, 31, 2, 12, 22, 32], [41, 0, 0, 0, 42, 0, 0, 0]],
// CHECK-SAME{LITERAL}:          [[3, 13, 23, 33, 0, 0, 0, 0], [43, 0, 0, 0, 0, 0, 0, 0]]]>
func.func @four_bytes_for_each_column() -> tensor<2x2x8xi8> {
  %w = df.constant dense<[[1, 2, 3], [11, 12, 13], [21, 22, 23], [31, 32, 33], [41, 42, 43]]> : tensor<5x3xi8>
  %p = df.pack %w depth 4 : tensor<5x3xi8> -> tensor<2x2x8xi8>
  return %p : tensor<2x2x8xi8>
}

// CHECK-LABEL:         func @two_shorts_for_each_column
// CHECK-NEXT{LITERAL}:   dense<[[[1, -300, 2, 400], [5, 0, -6, 0]]]>
func.func @two_shorts_for_each_column() -> tensor<1x2x4xi16> {
  %w = df.constant dense<[[1, 2], [-300, 400], [5, -6]]> : tensor<3x2xi16>
  %p = df.pack %w depth 2 : tensor<3x2xi16> -> tensor<1x2x4xi16>
  return %p : tensor<1x2x4xi16>
}

// Values k and k + 4 share a byte: the columns start with 51 62 73 84 and BF AE 9D 8C in hexadecimal.
// CHECK-LABEL:         func @four_bits
// CHECK-NEXT{LITERAL}:   dense<[[[81, 98, 115, 132, 191, 174, 157, 140], [9, 0, 0, 0, 7, 0, 0, 0]]]>
func.func @four_bits() -> tensor<1x2x8xui8> {
  %w = df.constant dense<[[1, 15], [2, 14], [3, 13], [4, 12], [5, 11], [6, 10], [7, 9], [8, 8], [9, 7]]>
      : tensor<9x2xui4>
  %p = df.pack %w depth 8 : tensor<9x2xui4> -> tensor<1x2x8xui8>
  return %p : tensor<1x2x8xui8>
}

// The first byte has values 0, 4, 8 and 12, and so is 0 + 1 * 4 + 2 * 16 + 3 * 64.
// CHECK-LABEL:         func @two_bits
// CHECK-NEXT{LITERAL}:   dense<[[[228, 5, 6, 71]]]>
func.func @two_bits() -> tensor<1x1x4xui8> {
  %w = df.constant dense<[[0], [1], [2], [3], [1], [1], [1], [1], [2], [0], [0], [0], [3], [0], [0], [1]]>
      : tensor<16x1xui2>
  %p = df.pack %w depth 16 : tensor<16x1xui2> -> tensor<1x1x4xui8>
  return %p : tensor<1x1x4xui8>
}

// Weights that are widened after their packing stay narrow in the module.
// CHECK-LABEL: func @widened
// CHECK-NEXT:    df.constant {{.*}} : tensor<1x2x2xf16>
// CHECK-NEXT:    df.cast
func.func @widened() -> tensor<1x2x2xf32> {
  %w = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf16>
  %p = df.pack %w : tensor<2x2xf16> -> tensor<1x2x2xf16>
  %wide = df.cast %p : tensor<1x2x2xf16> -> tensor<1x2x2xf32>
  return %wide : tensor<1x2x2xf32>
}
