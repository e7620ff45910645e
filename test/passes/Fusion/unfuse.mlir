// RUN: dropforge-opt %s --df-unfuse | FileCheck %s

!x = tensor<4xf32>

// CHECK-LABEL: func @groups_and_plans_go
// CHECK-SAME:    -> tensor<4xf32> {
// CHECK-NEXT:    %0 = df.unary exp %arg0 : tensor<4xf32>
// CHECK-NEXT:    %1 = df.softmax %0 : tensor<4xf32>
// CHECK-NEXT:    return %1
func.func @groups_and_plans_go(%x: !x) -> !x attributes {df.slots = #df.dims<0>} {
  %y = df.fused(%x) into [#df.place<output 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    %e = df.unary exp %in {df.fusion = #df.fusion<elementwise>} : !x
    %s = df.softmax %e {df.fusion = #df.fusion<reduction>} : !x
    df.yield %s : !x
  }
  return %y : !x
}

// CHECK-LABEL: func @the_body_of_a_loop_stays
// CHECK-NEXT:    df.scan
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:      df.unary exp
// CHECK-NEXT:      df.yield
func.func @the_body_of_a_loop_stays(%xs: tensor<3x4xf32>) -> tensor<3x4xf32> {
  %ys = df.scan(%xs) carried 0 : (tensor<3x4xf32>) -> tensor<3x4xf32> {
  ^bb0(%x: !x):
    %e = df.unary exp %x : !x
    df.yield %e : !x
  }
  return %ys : tensor<3x4xf32>
}
