// RUN: dropforge-opt %s --df-append-in-place --canonicalize --verify-diagnostics | FileCheck %s

!past = tensor<?x2x4xf32, #df.dims<p, 2, 4>>
!next = tensor<?x2x4xf32, #df.dims<p + 3, 2, 4>>
!before = tensor<2x?x4xf32, #df.dims<2, p, 4>>
!after = tensor<2x?x4xf32, #df.dims<2, p + 3, 4>>
!new = tensor<2x3x4xf32>

module attributes {df.remarks} {

// CHECK-LABEL: @cache
// CHECK-SAME:    %[[NEW:[^:]*]]: tensor<2x3x4xf32>, %[[STORED:[^:]*]]:
// CHECK-NEXT:    %[[ROWS:.*]] = df.transpose %[[NEW]] [1, 0, 2]
// CHECK-NEXT:    %[[NEXT:.*]] = df.append %[[STORED]], %[[ROWS]]
// CHECK-NEXT:    %[[PRESENT:.*]] = df.transpose %[[NEXT]] [1, 0, 2]
// CHECK-NEXT:    %[[Y:.*]] = df.unary exp %[[PRESENT]]
// CHECK-NEXT:    return %[[Y]], %[[NEXT]]
func.func @cache(%new: !new, %stored: !past {df.name = "cache", df.state = #df.dims<0, 2, 4>, df.grows = 1})
    -> (!after, !next) {
  %past = df.transpose %stored [1, 0, 2] : !past -> !before
  %present = df.concat %past, %new axis 1 : (!before, !new) -> !after
  %y = df.unary exp %present : !after
  %next = df.transpose %present [1, 0, 2] : !after -> !next
  return %y, %next : !after, !next
}

// CHECK-LABEL: @rows_in_front
// CHECK-NOT:     df.append
func.func @rows_in_front(%new: !new, %stored: !past {df.name = "cache", df.state = #df.dims<0, 2, 4>, df.grows = 1})
    -> !next {
  %past = df.transpose %stored [1, 0, 2] : !past -> !before
  %present = df.concat %new, %past axis 1 : (!new, !before) -> !after
  // expected-remark @below {{the state 'cache' is copied in each run}}
  %next = df.transpose %present [1, 0, 2] : !after -> !next
  return %next : !next
}

// The two halves come back in the other order.
// CHECK-LABEL: @swapped_halves
// CHECK-NOT:     df.append
func.func @swapped_halves(%new: tensor<3x1x4xf32>,
                          %stored: !past {df.name = "cache", df.state = #df.dims<0, 2, 4>, df.grows = 1}) -> !next {
  %k = df.slice %stored from [0, 0, 0] step [1, 1, 1] : !past -> tensor<?x1x4xf32, #df.dims<p, 1, 4>>
  %v = df.slice %stored from [0, 1, 0] step [1, 1, 1] : !past -> tensor<?x1x4xf32, #df.dims<p, 1, 4>>
  %keys = df.concat %k, %new axis 0 : (tensor<?x1x4xf32, #df.dims<p, 1, 4>>, tensor<3x1x4xf32>)
      -> tensor<?x1x4xf32, #df.dims<p + 3, 1, 4>>
  %values = df.concat %v, %new axis 0 : (tensor<?x1x4xf32, #df.dims<p, 1, 4>>, tensor<3x1x4xf32>)
      -> tensor<?x1x4xf32, #df.dims<p + 3, 1, 4>>
  // expected-remark @below {{the state 'cache' is copied in each run}}
  %next = df.concat %values, %keys axis 1
      : (tensor<?x1x4xf32, #df.dims<p + 3, 1, 4>>, tensor<?x1x4xf32, #df.dims<p + 3, 1, 4>>) -> !next
  return %next : !next
}

// CHECK-LABEL: @not_state
// CHECK-NOT:     df.append
func.func @not_state(%new: tensor<3x2x4xf32>, %past: !past) -> !next {
  %next = df.concat %past, %new axis 0 : (!past, tensor<3x2x4xf32>) -> !next
  return %next : !next
}

}
