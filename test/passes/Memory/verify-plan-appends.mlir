// RUN: dropforge-opt %s --df-verify-plan --split-input-file --verify-diagnostics

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @right(%x: !rows, %past: !past {df.state = #df.dims<0>, df.grows = 0}) -> !next
    attributes {df.slots = #df.dims<64>} {
  %rows = df.fused(%x) into [#df.place<output 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  %next = df.append %past, %rows : (!past, !rows) -> !next
  return %next : !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @rows_in_the_arena(%x: !rows, %past: !past {df.state = #df.dims<0>, df.grows = 0}) -> !next
    attributes {df.slots = #df.dims<64>} {
  // expected-error @below {{must write each output, and nothing else, to that output}}
  %rows = df.fused(%x) into [#df.place<slot 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  %next = df.append %past, %rows : (!past, !rows) -> !next
  return %next : !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @rows_that_no_kernel_writes(%x: !rows, %past: !past {df.state = #df.dims<0>, df.grows = 0})
    -> !next attributes {df.slots = #df.dims<64>} {
  // expected-error @below {{needs a kernel to write its rows to #df.place<output 0 at 0>}}
  %next = df.append %past, %x : (!past, !rows) -> !next
  return %next : !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @an_input_that_is_no_state(%x: !rows, %past: !past) -> !next
    attributes {df.slots = #df.dims<64>} {
  %rows = df.fused(%x) into [#df.place<slot 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  // expected-error @below {{must extend a state that grows}}
  %next = df.append %past, %rows : (!past, !rows) -> !next
  return %next : !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @two_appends_to_one_state(%x: !rows, %past: !past {df.state = #df.dims<0>, df.grows = 0})
    -> !next attributes {df.slots = #df.dims<64>} {
  %rows = df.fused(%x) into [#df.place<output 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  %others = df.fused(%x) into [#df.place<slot 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  // expected-error @below {{and be that state's next value}}
  %other = df.append %past, %others : (!past, !rows) -> !next
  %next = df.append %past, %rows : (!past, !rows) -> !next
  return %next : !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @rows_of_two_states(%x: !rows, %first: !past {df.state = #df.dims<0>, df.grows = 0},
                              %second: !past {df.state = #df.dims<0>, df.grows = 0})
    -> (!next, !next) attributes {df.slots = #df.dims<64>} {
  %rows = df.fused(%x) into [#df.place<output 1 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  // expected-error @below {{needs a kernel to write its rows to #df.place<output 0 at 0>}}
  %a = df.append %first, %rows : (!past, !rows) -> !next
  %b = df.append %second, %rows : (!past, !rows) -> !next
  return %a, %b : !next, !next
}

// -----

!past = tensor<?xf32, #df.dims<p>>
!next = tensor<?xf32, #df.dims<p + 4>>
!rows = tensor<4xf32>
func.func @overwritten_rows(%x: !rows, %past: !past {df.state = #df.dims<0>, df.grows = 0}) -> !next
    attributes {df.slots = #df.dims<64>} {
  %rows = df.fused(%x) into [#df.place<output 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  %next = df.append %past, %rows : (!past, !rows) -> !next
  // expected-error @below {{must write each output, and nothing else, to that output}}
  %later = df.fused(%rows) into [#df.place<output 0 at 0>] : (!rows) -> !rows {
  ^bb0(%in: !rows):
    df.yield %in : !rows
  }
  return %next : !next
}
