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
