// RUN: dropforge-opt %s --df-propagate-layout --canonicalize | FileCheck %s

!last = tensor<2x5x8xf32>
!first = tensor<2x8x5xf32>

// CHECK-LABEL: func @transposes_meet_and_cancel
// CHECK-NOT:     df.transpose
// CHECK:         df.broadcast %{{.*}} : tensor<1x1x8xf32> -> tensor<2x5x8xf32>
// CHECK:         df.concat %{{.*}}, %arg0 axis 2
// CHECK-NEXT:    df.pad %{{.*}} low [0, 1, 0]
// CHECK-NEXT:    df.reduce max %{{.*}} axes [0]
// CHECK-NEXT:    return
func.func @transposes_meet_and_cancel(%x: !last, %gain: tensor<8x1xf32>) -> tensor<1x6x16xf32> {
  %t = df.transpose %x [0, 2, 1] : !last -> !first
  %gains = df.broadcast %gain : tensor<8x1xf32> -> !first
  %a = df.binary mul %t, %gains : !first
  %b = df.concat %a, %t axis 1 : (!first, !first) -> tensor<2x16x5xf32>
  %c = df.pad %b low [0, 0, 1] : tensor<2x16x5xf32> -> tensor<2x16x6xf32>
  %d = df.reduce max %c axes [0] : tensor<2x16x6xf32> -> tensor<1x16x6xf32>
  %y = df.transpose %d [0, 2, 1] : tensor<1x16x6xf32> -> tensor<1x6x16xf32>
  return %y : tensor<1x6x16xf32>
}

// CHECK-LABEL: func @another_operand_would_need_a_copy
// CHECK-NEXT:    %[[T:.+]] = df.transpose %arg0
// CHECK-NEXT:    df.binary add %[[T]], %arg1
func.func @another_operand_would_need_a_copy(%x: !last, %other: !first) -> !first {
  %t = df.transpose %x [0, 2, 1] : !last -> !first
  %y = df.binary add %t, %other : !first
  return %y : !first
}

// Both depend on the order of the axes.
// CHECK-LABEL: func @stops_at_softmax_and_dropout
// CHECK-NEXT:    %[[T:.+]] = df.transpose %arg0
// CHECK-NEXT:    df.softmax %[[T]]
// CHECK-NEXT:    df.dropout %[[T]]
func.func @stops_at_softmax_and_dropout(%x: !last, %p: tensor<f32>, %key: !df.key) -> (!first, !first) {
  %t = df.transpose %x [0, 2, 1] : !last -> !first
  %y = df.softmax %t : !first
  %z:2 = df.dropout %t, %p, %key site 0 : !first
  return %y, %z#0 : !first, !first
}

// CHECK-LABEL: func @group_norm_keeps_channels_last
// CHECK-NOT:     df.transpose
// CHECK:         df.reduce mean %arg0 axes [1] : tensor<2x5x8xf32> -> tensor<2x1x8xf32>
// CHECK:         df.reduce mean %{{.*}} axes [2] : tensor<2x2x4xf32>
// CHECK-NOT:     df.transpose
// CHECK:         return
func.func @group_norm_keeps_channels_last(%x: !last) -> !last {
  %t = df.transpose %x [0, 2, 1] : !last -> !first
  %rows = df.reshape %t : !first -> tensor<2x2x20xf32>
  %n = df.layer_norm %rows epsilon 1.0e-05 : tensor<2x2x20xf32>
  %image = df.reshape %n : tensor<2x2x20xf32> -> !first
  %y = df.transpose %image [0, 2, 1] : !first -> !last
  return %y : !last
}

// CHECK-LABEL: func @rows_that_cut_through_channels
// CHECK-NEXT:    df.transpose
// CHECK:         df.layer_norm
func.func @rows_that_cut_through_channels(%x: !last) -> tensor<2x5x8xf32> {
  %t = df.transpose %x [0, 2, 1] : !last -> !first
  %rows = df.reshape %t : !first -> tensor<2x5x8xf32>
  %y = df.layer_norm %rows epsilon 1.0e-05 : tensor<2x5x8xf32>
  return %y : tensor<2x5x8xf32>
}
