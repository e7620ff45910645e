// RUN: dropforge-opt %s --df-verify-plan --split-input-file --verify-diagnostics

!x = tensor<4x4xf32>
func.func @transposed_in_place(%x: !x) attributes {df.slots = #df.dims<64>} {
  // expected-note @below {{that buffer is written here}}
  %a = df.fused(%x) into [#df.place<slot 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    df.yield %in : !x
  }
  // expected-error @below {{overwrites a live buffer}}
  %b = df.fused(%a) into [#df.place<slot 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    %t = df.transpose %in [1, 0] : !x -> !x
    df.yield %t : !x
  }
  return
}

// -----

!x = tensor<16xf32>
func.func @past_the_end(%x: !x) attributes {df.slots = #df.dims<100>} {
  // expected-error @below {{writes 64 bytes to #df.place<slot 0 at 64>, outside the slot}}
  %a = df.fused(%x) into [#df.place<slot 0 at 64>] : (!x) -> !x {
  ^bb0(%in: !x):
    df.yield %in : !x
  }
  return
}

// -----

!x = tensor<16xf32>
func.func @output_in_the_arena(%x: !x) -> !x attributes {df.slots = #df.dims<64>} {
  // expected-error @below {{must write each output, and nothing else, to that output}}
  %a = df.fused(%x) into [#df.place<slot 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    df.yield %in : !x
  }
  return %a : !x
}

// -----

!x = tensor<16xf32>
func.func @unplanned(%x: !x) {
  // expected-error @below {{has no place in a memory plan}}
  %a = df.fused(%x) : (!x) -> !x {
  ^bb0(%in: !x):
    df.yield %in : !x
  }
  return
}

// -----

func.func @state_read_out_of_step() -> (tensor<2x2xf32> {df.writes = #df.state<value "w">})
    attributes {df.slots = #df.dims<0>} {
  %w = df.read <value "w"> : tensor<2x2xf32>
  // expected-error @+1 {{after it is overwritten}}
  %next = df.fused(%w) into [#df.place<output 0 at 0>] : (tensor<2x2xf32>) -> tensor<2x2xf32> {
  ^bb0(%a: tensor<2x2xf32>):
    %b = df.transpose %a [1, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
    df.yield %b : tensor<2x2xf32>
  }
  return %next : tensor<2x2xf32>
}

// -----

// An elementwise kernel may overwrite an input that it is the last to read.
!x = tensor<4x4xf32>
func.func @accepted(%x: !x) attributes {df.slots = #df.dims<64>} {
  %a = df.fused(%x) into [#df.place<slot 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    df.yield %in : !x
  }
  %b = df.fused(%a) into [#df.place<slot 0 at 0>] : (!x) -> !x {
  ^bb0(%in: !x):
    %e = df.unary exp %in : !x
    df.yield %e : !x
  }
  return
}

// -----

// The step's first argument and its first result are the same bytes.
!x = tensor<4x4xf32>
func.func private @step(%sum: !x, %item: !x) -> (!x, !x) attributes {df.slots = #df.dims<0>} {
  // expected-error @+1 {{reads a value that is carried in place, but cannot overwrite it}}
  %next, %copy = df.fused(%sum) into [#df.place<output 0 at 0>, #df.place<output 1 at 0>] : (!x) -> (!x, !x) {
  ^bb0(%in: !x):
    %t = df.transpose %in [1, 0] : !x -> !x
    df.yield %t, %t : !x, !x
  }
  return %next, %copy : !x, !x
}
func.func @f(%zero: !x, %xs: tensor<2x4x4xf32>) -> (!x, tensor<2x4x4xf32>) attributes {df.slots = #df.dims<0>} {
  %total, %stack = df.outlined_scan @step(%zero, %xs) carried 1 in_place shared 0
      into [#df.place<output 0 at 0>, #df.place<output 1 at 0>] : (!x, tensor<2x4x4xf32>) -> (!x, tensor<2x4x4xf32>)
  return %total, %stack : !x, tensor<2x4x4xf32>
}
