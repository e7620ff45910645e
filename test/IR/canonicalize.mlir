// RUN: dropforge-opt %s --canonicalize --cse | FileCheck %s

// CHECK-LABEL: func @transposes_compose
// CHECK-NEXT:    df.transpose %arg0 [2, 1, 0]
// CHECK-NEXT:    return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<4x3x2xf32> {
  %a = df.transpose %x [1, 2, 0] : tensor<2x3x4xf32> -> tensor<3x4x2xf32>
  %b = df.transpose %a [1, 0, 2] : tensor<3x4x2xf32> -> tensor<4x3x2xf32>
  return %b : tensor<4x3x2xf32>
}

// CHECK-LABEL: func @moving_no_data_is_a_view
// CHECK-NEXT:    df.reshape %arg0 : tensor<1x4xf32> -> tensor<1x4x1xf32>
// CHECK-NEXT:    return
func.func @moving_no_data_is_a_view(%x: tensor<1x4xf32>) -> tensor<1x4x1xf32> {
  %a = df.transpose %x [1, 0] : tensor<1x4xf32> -> tensor<4x1xf32>
  %b = df.broadcast %a : tensor<4x1xf32> -> tensor<1x4x1xf32>
  return %b : tensor<1x4x1xf32>
}

// CHECK-LABEL: func @a_reversal_stays
// CHECK-NEXT:    df.slice %arg0 from [3] step [-1]
// CHECK-NEXT:    return
func.func @a_reversal_stays(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = df.slice %x from [0] step [1] : tensor<4xf32> -> tensor<4xf32>
  %b = df.slice %a from [3] step [-1] : tensor<4xf32> -> tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: func @small_powers_become_products
// CHECK:         df.binary mul %arg0, %arg0
// CHECK-NEXT:    df.binary pow
func.func @small_powers_become_products(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = df.constant dense<2.0> : tensor<4xf32>
  %other = df.constant dense<2.5> : tensor<4xf32>
  %a = df.binary pow %x, %two : tensor<4xf32>
  %b = df.binary pow %a, %other : tensor<4xf32>
  return %b : tensor<4xf32>
}

// CHECK-LABEL: func @two_sites_are_never_merged
// CHECK:         df.dropout {{.*}} site 0
// CHECK-NEXT:    df.dropout {{.*}} site 1
// CHECK-NEXT:    return %{{.*}}, %{{.*}}, %arg0
func.func @two_sites_are_never_merged(%x: tensor<4xf32>, %key: !df.key)
    -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %half = df.constant dense<0.5> : tensor<f32>
  %zero = df.constant dense<0.0> : tensor<f32>
  %a:2 = df.dropout %x, %half, %key site 0 : tensor<4xf32>
  %b:2 = df.dropout %x, %half, %key site 1 : tensor<4xf32>
  %c:2 = df.dropout %x, %zero, %key site 2 : tensor<4xf32>
  return %a#0, %b#0, %c#0 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
