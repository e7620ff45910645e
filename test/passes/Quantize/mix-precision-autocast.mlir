// RUN: dropforge-opt %s --df-set-target=gpu=sm_90 --df-mix-precision=float16 | FileCheck %s

!x = tensor<4x4xf32>

// CHECK-LABEL: func @chain
// CHECK:         %[[P:.+]] = df.matmul
// CHECK-NEXT:    %[[B:.+]] = df.binary add %[[P]], %{{.+}} : tensor<4x4xf16>
// CHECK-NEXT:    %[[R:.+]] = df.unary relu %[[B]] : tensor<4x4xf16>
// CHECK-NEXT:    %[[Q:.+]] = df.matmul %[[R]]
// CHECK-NEXT:    df.binary add %[[Q]], %[[R]] : tensor<4x4xf16>
func.func @chain(%x: !x, %w: !x) -> !x {
  %c = df.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %bias = df.broadcast %c : tensor<4xf32> -> !x
  %p = df.matmul %x, %w : (!x, !x) -> !x
  %b = df.binary add %p, %bias : !x
  %r = df.unary relu %b : !x
  %q = df.matmul %r, %w : (!x, !x) -> !x
  %y = df.binary add %q, %r : !x
  return %y : !x
}

// CHECK-LABEL: func @one_cast_for_a_weight_and_its_transpose
// CHECK:         %[[W:.+]] = df.cast %arg0
// CHECK-NEXT:    %[[T:.+]] = df.transpose %[[W]]
// CHECK-NEXT:    df.matmul %[[W]], %[[T]]
func.func @one_cast_for_a_weight_and_its_transpose(%w: !x) -> !x {
  %t = df.transpose %w [1, 0] : !x -> !x
  %y = df.matmul %w, %t : (!x, !x) -> !x
  return %y : !x
}

// Only the value that two ops read is rounded, and a float32 operand promotes.
// CHECK-LABEL: func @stored
// CHECK:         %[[T:.+]] = df.unary tanh {{.*}}xf32>
// CHECK-NEXT:    %[[S:.+]] = df.unary sigmoid %[[T]]
// CHECK-NEXT:    %[[H:.+]] = df.cast %[[S]] : {{.*}}xf16>
// CHECK-NEXT:    %[[F:.+]] = df.cast %[[H]]
// CHECK-NEXT:    %[[SUM:.+]] = df.binary add %[[F]], %arg0 : tensor<4x4xf32>
// CHECK-NEXT:    %[[E:.+]] = df.unary exp %[[F]]
// CHECK-NEXT:    return %[[SUM]], %[[E]]
func.func @stored(%x: !x) -> (!x, !x) {
  %p = df.matmul %x, %x : (!x, !x) -> !x
  %t = df.unary tanh %p : !x
  %s = df.unary sigmoid %t : !x
  %sum = df.binary add %s, %x : !x
  %e = df.unary exp %s : !x
  return %sum, %e : !x, !x
}

// CHECK-LABEL: func @sum_beside_a_product
// CHECK:         %[[H:.+]] = df.cast %arg0
// CHECK-NEXT:    %[[F:.+]] = df.cast %[[H]]
// CHECK:         df.reduce sum %[[F]]
func.func @sum_beside_a_product(%dy: !x) -> (!x, tensor<1x4xf32>) {
  %p = df.matmul %dy, %dy : (!x, !x) -> !x
  %s = df.reduce sum %dy axes [0] : !x -> tensor<1x4xf32>
  return %p, %s : !x, tensor<1x4xf32>
}

// CHECK-LABEL: func @large_weight
// CHECK-NOT:     f16
func.func @large_weight(%x: !x) -> !x {
  %w = df.constant dense<1.0e5> : !x
  %y = df.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

!heads = tensor<1x4x1x4xf32>

// An attention whose values are a float32 cache reads that in place.
// CHECK-LABEL: func @attention
// CHECK:         %[[ROUNDED:.+]] = df.cast %arg1 : {{.*}}xf16>
// CHECK:         %[[Q:.+]] = df.cast %[[ROUNDED]]
// CHECK:         %[[Y:.+]], %{{.+}} = df.attention %[[Q]],
// CHECK-NEXT:    df.cast %[[Y]] : {{.*}}xf16>
// CHECK:         df.attention %{{.+}}, %arg1, %arg1
func.func @attention(%x: !x, %cache: !heads) -> !heads {
  %p = df.matmul %x, %x : (!x, !x) -> !x
  %h = df.reshape %p : !x -> !heads
  %y, %s = df.attention %cache, %h, %h scale 1.0 : (!heads, !heads, !heads) -> (!heads, tensor<1x4x1x2xf32>)
  %z, %t = df.attention %y, %cache, %cache scale 1.0 : (!heads, !heads, !heads) -> (!heads, tensor<1x4x1x2xf32>)
  return %z : !heads
}
