// RUN: dropforge-opt %s --df-annotate-fusion --df-fuse | FileCheck %s

!x = tensor<1x6x2x8xf32>
!s = tensor<1x2x6x6xf32>
!i = tensor<1x2x6x6xi64>
!statistics = tensor<1x6x2x2xf32>

// Both kernels compute the causal mask, and the attention reads its keys through their transpose.
// CHECK-LABEL: func @views_masks_and_own_dropout
// CHECK:         df.fused()
// CHECK:           df.compare le
// CHECK:           df.visible_keys
// CHECK:         df.fused(%arg0, %arg1,
// CHECK:           df.transpose
// CHECK:           df.compare le
// CHECK:           df.dropout {{.*}} site 0
// CHECK:           df.attention
// CHECK-NEXT:      df.yield
// CHECK:         df.fused
// CHECK:           df.dropout {{.*}} site 1 {{.*}}opaque
// CHECK-NOT:     df.fused
func.func @views_masks_and_own_dropout(%q: !x, %cache: tensor<6x1x2x8xf32>, %key: !df.key) -> !x {
  %k = df.transpose %cache [1, 0, 2, 3] : tensor<6x1x2x8xf32> -> !x
  %queries = df.iota axis 2 : !i
  %keys = df.iota axis 3 : !i
  %sees = df.compare le %keys, %queries : !i
  %seen = df.cast %sees : tensor<1x2x6x6xi1> -> !s
  %spans = df.visible_keys %seen : (!s) -> tensor<1x2x6x4xi64>
  %ratio = df.constant dense<0.5> : tensor<f32>
  %ones = df.broadcast %ratio : tensor<f32> -> !s
  %factors:2 = df.dropout %ones, %ratio, %key site 0 : !s
  %y:2 = df.attention %q, %k, %k scale 1.0 bias %seen spans %spans factors %factors#0
      : (!x, !x, !x, !s, tensor<1x2x6x4xi64>, !s) -> (!x, !statistics)
  %dropped:2 = df.dropout %y#0, %ratio, %key site 1 : !x
  return %dropped#0 : !x
}

// A head whose elements are not contiguous is copied first.
// CHECK-LABEL: func @channels_first
// CHECK:         df.transpose
// CHECK-NEXT:    df.yield
// CHECK:         df.attention
func.func @channels_first(%image: tensor<1x2x8x6xf32>) -> !x {
  %x = df.transpose %image [0, 3, 1, 2] : tensor<1x2x8x6xf32> -> !x
  %y:2 = df.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, !statistics)
  return %y#0 : !x
}
