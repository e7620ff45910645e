// RUN: dropforge-opt %s --df-eliminate-dropout --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @inference_leaves_no_trace(%arg0: tensor<4xf32>)
// CHECK-NEXT:    %[[TRUE:.+]] = df.constant dense<true>
// CHECK-NEXT:    %[[ALL:.+]] = df.broadcast %[[TRUE]]
// CHECK-NEXT:    return %arg0, %[[ALL]]
module attributes {df.mode = #df.mode<inference>} {
  func.func @inference_leaves_no_trace(%x: tensor<4xf32>, %key: !df.key) -> (tensor<4xf32>, tensor<4xi1>) {
    %ratio = df.constant dense<0.5> : tensor<f32>
    %y, %mask = df.dropout %x, %ratio, %key site 0 : tensor<4xf32>
    return %y, %mask : tensor<4xf32>, tensor<4xi1>
  }
}

// -----

// CHECK-LABEL: func @always_survives_inference
// CHECK-NEXT:    df.dropout %arg0, %arg1, %arg2 site 1 mode always cudnn_off
// CHECK-NEXT:    return
module attributes {df.mode = #df.mode<inference>} {
  func.func @always_survives_inference(%x: tensor<4xf32>, %p: tensor<f32>, %key: !df.key) -> tensor<4xf32> {
    %a:2 = df.dropout %x, %p, %key site 0 mode training : tensor<4xf32>
    %b:2 = df.dropout %a#0, %p, %key site 1 mode always cudnn_off : tensor<4xf32>
    return %b#0 : tensor<4xf32>
  }
}

// -----

// CHECK-LABEL: func @training_drops_only_a_ratio_of_zero
// CHECK-NEXT:    df.dropout %arg0, %arg1, %arg2 site 1
// CHECK-NEXT:    return
module attributes {df.mode = #df.mode<training>} {
  func.func @training_drops_only_a_ratio_of_zero(%x: tensor<4xf32>, %p: tensor<f32>, %key: !df.key) -> tensor<4xf32> {
    %zero = df.constant dense<0.0> : tensor<f32>
    %a:2 = df.dropout %x, %zero, %key site 0 : tensor<4xf32>
    %b:2 = df.dropout %a#0, %p, %key site 1 : tensor<4xf32>
    return %b#0 : tensor<4xf32>
  }
}

// -----

// expected-error @below {{module has no 'df.mode'; expected inference or training}}
module {}
