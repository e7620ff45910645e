// Without patterns, each op is a kernel.
// RUN: dropforge-opt %s --df-fuse --df-plan-memory --df-verify-plan | FileCheck %s
// RUN: dropforge-opt %s --df-fuse --df-plan-memory=reuse=false --df-verify-plan | FileCheck %s --check-prefix=APART

!x = tensor<5x5xf32>
!n = tensor<?xf32, #df.dims<n>>

// CHECK-LABEL: func @dead_buffers_are_reused
// CHECK-SAME:    df.slots = #df.dims<256>
// CHECK:         into [#df.place<slot 0 at 0>]
// CHECK:         into [#df.place<slot 0 at 128>]
// CHECK:         into [#df.place<slot 0 at 0>]
// CHECK:         into [#df.place<output 0 at 0>]
// APART:       func @dead_buffers_are_reused{{.*}}df.slots = #df.dims<384>
func.func @dead_buffers_are_reused(%x: !x) -> !x {
  %a = df.transpose %x [1, 0] : !x -> !x
  %b = df.transpose %a [1, 0] : !x -> !x
  %c = df.softmax %b : !x
  %y = df.unary exp %c : !x
  return %y : !x
}

// CHECK-LABEL: func @in_place_where_the_input_dies
// CHECK-SAME:    df.slots = #df.dims<128>
func.func @in_place_where_the_input_dies(%x: !x, %p: tensor<f32>, %key: !df.key) -> !x {
  %a = df.unary exp %x : !x
  %b, %mask = df.dropout %a, %p, %key site 0 : !x
  %c = df.unary neg %b : !x
  %y = df.unary exp %c : !x
  return %y : !x
}

// CHECK-LABEL: func @a_view_keeps_its_buffer_alive
// CHECK:         into [#df.place<slot 1 at 0>]
// CHECK:         into [#df.place<slot 2 at 0>]
func.func @a_view_keeps_its_buffer_alive(%x: !n, %p: tensor<f32>, %key: !df.key) -> !n {
  %a = df.unary exp %x : !n
  %view = df.rebind %a : !n -> !n
  %b, %mask = df.dropout %a, %p, %key site 0 : !n
  %y = df.binary add %b, %view : !n
  return %y : !n
}

// CHECK-LABEL: func @a_slot_fits_its_largest_buffer
// CHECK-SAME:    df.slots = #df.dims<0, 8*n, 8*n>
func.func @a_slot_fits_its_largest_buffer(%x: !n) -> !n {
  %a = df.unary exp %x : !n
  %b = df.cast %a : !n -> tensor<?xf64, #df.dims<n>>
  %c = df.softmax %b : tensor<?xf64, #df.dims<n>>
  %y = df.cast %c : tensor<?xf64, #df.dims<n>> -> !n
  return %y : !n
}
