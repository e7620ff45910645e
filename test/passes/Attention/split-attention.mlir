// RUN: dropforge-opt %s --df-split-attention | FileCheck %s

!one = tensor<1x1x4x8xf32>
!past = tensor<1x640x4x8xf32>

// CHECK-LABEL: func @one_query
// CHECK-NEXT:    %[[PARTS:.+]], %[[STATISTICS:.+]] = df.attention %arg0, %arg1, %arg1 scale 1.000000e+00 :
// CHECK-SAME:      -> (tensor<10x1x1x4x8xf32>, tensor<10x1x1x4x2xf32>)
// CHECK-NEXT:    %[[Y:.+]] = df.merge_attention %[[PARTS]], %[[STATISTICS]] nan_to_zero
// CHECK-NEXT:    return %[[Y]]
func.func @one_query(%q: !one, %k: !past) -> !one {
  %y:2 = df.attention %q, %k, %k scale 1.0 nan_to_zero
      : (!one, !past, !past) -> (!one, tensor<1x1x4x2xf32>)
  return %y#0 : !one
}

!x = tensor<1x?x4x8xf32, #df.dims<1, n, 4, 8>>

// CHECK-LABEL: func @as_many_queries_as_keys
// CHECK-NOT:     df.merge_attention
func.func @as_many_queries_as_keys(%x: !x) -> !x {
  %y:2 = df.attention %x, %x, %x scale 1.0 : (!x, !x, !x) -> (!x, tensor<1x?x4x2xf32, #df.dims<1, n, 4, 2>>)
  return %y#0 : !x
}

// CHECK-LABEL: func @statistics_are_read
// CHECK-NOT:     df.merge_attention
func.func @statistics_are_read(%q: !one, %k: !past) -> (!one, tensor<1x1x4x2xf32>) {
  %y:2 = df.attention %q, %k, %k scale 1.0 : (!one, !past, !past) -> (!one, tensor<1x1x4x2xf32>)
  return %y#0, %y#1 : !one, tensor<1x1x4x2xf32>
}
