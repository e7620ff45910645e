// RUN: dropforge-opt %s --df-recognize-attention --verify-diagnostics --cse | FileCheck %s

!q = tensor<2x4x3x8xf32>
!kt = tensor<2x4x8x5xf32>
!v = tensor<2x4x5x8xf32>
!s = tensor<2x4x3x5xf32>
!mask = tensor<2x4x3x5xi1>

module attributes {df.remarks} {

// CHECK-LABEL: func @scales_on_both_sides
// CHECK-DAG:     %[[Q:.+]] = df.transpose %arg0 [0, 2, 1, 3]
// CHECK-DAG:     %[[K:.+]] = df.transpose %arg1 [0, 3, 1, 2]
// CHECK-DAG:     %[[V:.+]] = df.transpose %arg2 [0, 2, 1, 3]
// CHECK:         %[[Y:.+]], %{{.+}} = df.attention %[[Q]], %[[K]], %[[V]] scale 2.000000e+00 :
// CHECK-NEXT:    df.transpose %[[Y]] [0, 2, 1, 3]
func.func @scales_on_both_sides(%q: !q, %kt: !kt, %v: !v) -> !q {
  %eight = df.constant dense<8.0> : !kt
  %four = df.constant dense<4.0> : !s
  %scaled = df.binary mul %kt, %eight : !kt
  %products = df.matmul %q, %scaled : (!q, !kt) -> !s
  %scores = df.binary div %products, %four : !s
  %weights = df.softmax %scores : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  return %y : !q
}

// The spans have one row for each example, since the mask is the same for all heads and queries.
// CHECK-LABEL: func @padding_and_guard
// CHECK:         %[[SPANS:.+]] = df.visible_keys %{{.+}} mask %arg3 {{.*}} -> tensor<2x1x1x4xi64>
// CHECK:         df.attention {{.*}} mask %{{.+}} bias %{{.+}} spans %[[SPANS]] nan_to_zero
// CHECK-NOT:     df.matmul
func.func @padding_and_guard(%q: !q, %kt: !kt, %v: !v, %real: tensor<2x1x1x5xi1>) -> !q {
  %infinity = df.constant dense<0xFF800000> : tensor<f32>
  %fill = df.broadcast %infinity : tensor<f32> -> !s
  %zeros = df.constant dense<0.0> : !s
  %mask = df.broadcast %real : tensor<2x1x1x5xi1> -> !mask
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  %scores = df.select %mask, %products, %fill : !s
  %weights = df.softmax %scores : !s
  %nan = df.compare ne %weights, %weights : !s
  %guarded = df.select %nan, %zeros, %weights : !s
  %y = df.matmul %guarded, %v : (!s, !v) -> !q
  return %y : !q
}

// CHECK-LABEL: func @soft_cap_and_dropout
// CHECK:         %[[FACTORS:.+]], %{{.+}} = df.dropout %{{.+}}, %arg3, %arg4 site 7
// CHECK:         df.attention {{.*}} scale 1.000000e+00 softcap 3.200000e+01 factors %[[FACTORS]]
func.func @soft_cap_and_dropout(%q: !q, %kt: !kt, %v: !v, %ratio: tensor<f32>, %key: !df.key) -> !q {
  %cap = df.constant dense<32.0> : !s
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  %ratios = df.binary div %products, %cap : !s
  %tanh = df.unary tanh %ratios : !s
  %scores = df.binary mul %tanh, %cap : !s
  %weights = df.softmax %scores : !s
  %dropped, %kept = df.dropout %weights, %ratio, %key site 7 : !s
  %y = df.matmul %dropped, %v : (!s, !v) -> !q
  return %y : !q
}

// CHECK-LABEL: func @grouped_heads
// CHECK:         df.attention {{.*}} : (tensor<2x3x4x8xf32>, tensor<2x5x2x8xf32>, tensor<2x5x2x8xf32>)
func.func @grouped_heads(%q: !q, %shared: tensor<2x2x1x5x8xf32>) -> !q {
  %repeated = df.broadcast %shared : tensor<2x2x1x5x8xf32> -> tensor<2x2x2x5x8xf32>
  %v = df.reshape %repeated : tensor<2x2x2x5x8xf32> -> !v
  %kt = df.transpose %v [0, 1, 3, 2] : !v -> !kt
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  %weights = df.softmax %products : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  return %y : !q
}

// Heads 0 and 2 are equal here, and they are not neighbours.
// CHECK-LABEL: func @tiled_heads
// CHECK:         df.attention {{.*}} : (tensor<2x3x4x8xf32>, tensor<2x5x4x8xf32>, tensor<2x5x4x8xf32>)
func.func @tiled_heads(%q: !q, %shared: tensor<2x1x2x5x8xf32>) -> !q {
  %repeated = df.broadcast %shared : tensor<2x1x2x5x8xf32> -> tensor<2x2x2x5x8xf32>
  %v = df.reshape %repeated : tensor<2x2x2x5x8xf32> -> !v
  %kt = df.transpose %v [0, 1, 3, 2] : !v -> !kt
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  %weights = df.softmax %products : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  return %y : !q
}

// CHECK-LABEL: func @weights_are_an_output
// CHECK-NOT:     df.attention
func.func @weights_are_an_output(%q: !q, %kt: !kt, %v: !v) -> (!q, !s) {
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  // expected-remark @below {{this attention is not fused, so its scores, float32 [2, 4, 3, 5] (480 bytes), go through memory: its weights are also an output}}
  %weights = df.softmax %products : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  return %y, %weights : !q, !s
}

func.func @scores_have_another_reader(%q: !q, %kt: !kt, %v: !v) -> (!q, !s) {
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  // expected-remark @below {{node 'probe' (Exp) also reads its scores}}
  %weights = df.softmax %products : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  %other = df.unary exp %products : !s loc("probe"("Exp"))
  return %y, %other : !q, !s
}

func.func @unknown_step(%q: !q, %kt: !kt, %v: !v, %decay: !s) -> !q {
  %products = df.matmul %q, %kt : (!q, !kt) -> !s
  %scores = df.binary mul %products, %decay : !s loc("decay"("Mul"))
  // expected-remark @below {{node 'decay' (Mul) does not fit the kernel}}
  %weights = df.softmax %scores : !s
  %y = df.matmul %weights, %v : (!s, !v) -> !q
  return %y : !q
}

func.func @doubles(%x: tensor<4x4xf64>) -> tensor<4x4xf64> {
  %products = df.matmul %x, %x : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf64>
  // expected-remark @below {{multiplies float64, and the kernel has only float32 and half precision}}
  %weights = df.softmax %products : tensor<4x4xf64>
  %y = df.matmul %weights, %x : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf64>
  return %y : tensor<4x4xf64>
}

func.func @huge_heads(%x: tensor<600x600xf32>) -> tensor<600x600xf32> {
  %products = df.matmul %x, %x : (tensor<600x600xf32>, tensor<600x600xf32>) -> tensor<600x600xf32>
  // expected-remark @below {{its head size is 600, and the kernel needs a static one from 1 to 512}}
  %weights = df.softmax %products : tensor<600x600xf32>
  %y = df.matmul %weights, %x : (tensor<600x600xf32>, tensor<600x600xf32>) -> tensor<600x600xf32>
  return %y : tensor<600x600xf32>
}

// A classifier's softmax is no near miss, and gets no remark.
func.func @classifier(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %w = df.constant dense<1.0> : tensor<4x4xf32>
  %logits = df.matmul %x, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %weights = df.softmax %logits : tensor<4x4xf32>
  %y = df.matmul %weights, %w : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

}
