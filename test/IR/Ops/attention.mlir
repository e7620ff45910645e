// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

!q = tensor<2x3x4x8xf32>
!k = tensor<2x5x2x8xf32>
!dk = tensor<2x5x4x8xf32>
!scores = tensor<2x4x3x5xf32>
!mask = tensor<2x4x3x5xi1>
!spans = tensor<2x4x3x4xi64>
!statistics = tensor<2x3x4x2xf32>

func.func @round_trip(%q: !q, %k: !k, %mask: !mask, %bias: !scores, %sinks: tensor<2x4x3xf32>,
                      %deltas: tensor<2x3x4xf32>) {
  // CHECK: df.visible_keys %arg3 mask %arg2
  %spans = df.visible_keys %bias mask %mask : (!scores, !mask) -> !spans
  // CHECK: df.attention %arg0, %arg1, %arg1 scale 5.0{{.*}} softcap 3.0{{.*}} mask %arg2 bias %arg3 spans %{{.+}} factors %arg3 sinks %arg4 nan_to_zero
  %y, %statistics = df.attention %q, %k, %k scale 0.5 softcap 30.0 mask %mask bias %bias
      spans %spans factors %bias sinks %sinks nan_to_zero
      : (!q, !k, !k, !mask, !scores, !spans, !scores, tensor<2x4x3xf32>) -> (!q, !statistics)
  // CHECK: df.attention_gradient %arg0, %arg1, %arg1 scale 5.0{{.*}} bias %arg3 from %{{.+}}, %{{.+}}, %arg5
  %gradients:4 = df.attention_gradient %q, %k, %k scale 0.5 bias %bias from %y, %statistics, %deltas
      : (!q, !k, !k, !scores, !q, !statistics, tensor<2x3x4xf32>) -> (!q, !dk, !dk, !scores)
  %parts:2 = df.attention %q, %k, %k scale 0.5
      : (!q, !k, !k) -> (tensor<7x2x3x4x8xf32>, tensor<7x2x3x4x2xf32>)
  // CHECK: df.merge_attention %{{.+}}, %{{.+}} nan_to_zero
  %merged = df.merge_attention %parts#0, %parts#1 nan_to_zero
      : (tensor<7x2x3x4x8xf32>, tensor<7x2x3x4x2xf32>) -> !q
  return
}
