// RUN: dropforge-opt %s --df-stack-recurrent | FileCheck %s --implicit-check-not=df.recurrent
// RUN: dropforge-opt %s --df-stack-recurrent --mlir-pass-statistics -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --check-prefix=COUNTS

// COUNTS:      df-stack-recurrent
// COUNTS-NEXT:   5 stacks
// COUNTS-NEXT:   7 layers
// COUNTS-NEXT:   1 dropouts

!x = tensor<9x4x8xf32>
!w = tensor<1x8x8xf32>
!b = tensor<1x16xf32>
!w3 = tensor<1x24x8xf32>
!b3 = tensor<1x48xf32>
!h = tensor<1x4x8xf32>

// CHECK-LABEL: func @stack
// CHECK-NOT:   df.dropout
// CHECK:       %[[Y:.*]], %[[LAST:.*]] = df.cudnn_rnn tanh %arg0 {{.*}} site 0 ratio 5.0{{.*}} tensor<2x4x8xf32>)
// CHECK:       %[[H:.*]] = df.slice %[[LAST]]
// CHECK:       return %[[Y]], %[[H]]
func.func @stack(%x: !x, %w: !w, %b: !b, %h: !h, %key: !df.key) -> (!x, !h) {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %0:2 = df.recurrent tanh %x, %w, %w, %b from %h : (!x, !w, !w, !b, !h) -> (!x, !h)
  %1:2 = df.dropout %0#0, %ratio, %key site 0 : !x
  %2:2 = df.recurrent tanh %1#0, %w, %w, %b from %h : (!x, !w, !w, !b, !h) -> (!x, !h)
  return %2#0, %0#1 : !x, !h
}

// A stack has one ratio and one cell, and no layer starts from another's last state.
// CHECK-LABEL: func @breaks
// CHECK:       df.cudnn_rnn {{.*}} site 0 : {{.*}} tensor<2x4x8xf32>)
// CHECK:       df.dropout
// CHECK-COUNT-3: df.cudnn_rnn {{.*}} tensor<1x4x8xf32>)
func.func @breaks(%x: !x, %w: !w, %b: !b, %w3: !w3, %b3: !b3, %h: !h, %key: !df.key) -> !x {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %0:2 = df.recurrent tanh %x, %w, %w, %b from %h : (!x, !w, !w, !b, !h) -> (!x, !h)
  %1:2 = df.recurrent tanh %0#0, %w, %w, %b from %h : (!x, !w, !w, !b, !h) -> (!x, !h)
  %2:2 = df.dropout %1#0, %ratio, %key site 0 : !x
  %3:2 = df.recurrent tanh %2#0, %w, %w, %b from %h : (!x, !w, !w, !b, !h) -> (!x, !h)
  %4:2 = df.recurrent gru %3#0, %w3, %w3, %b3 from %h : (!x, !w3, !w3, !b3, !h) -> (!x, !h)
  %5:2 = df.recurrent gru %4#0, %w3, %w3, %b3 from %4#1 : (!x, !w3, !w3, !b3, !h) -> (!x, !h)
  return %5#0 : !x
}
