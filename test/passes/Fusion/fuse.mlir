// RUN: dropforge-opt %s --df-annotate-fusion --df-fuse | FileCheck %s
// RUN: dropforge-opt %s --df-annotate-fusion=fuse-dropout --df-fuse | FileCheck %s --check-prefix=JOINED
// RUN: dropforge-opt %s --df-fuse | FileCheck %s --check-prefix=BARE

!x = tensor<4x4xf32>

// CHECK-LABEL: func @anchor_takes_an_epilogue_and_a_transpose
// CHECK-NEXT:    df.fused(%arg0)
// CHECK:           df.unary exp
// CHECK-NEXT:      df.yield
// CHECK:         df.fused
// CHECK:           df.transpose
// CHECK-NEXT:      df.matmul
// CHECK-NEXT:      df.broadcast
// CHECK-NEXT:      df.binary add
// CHECK-NEXT:      df.unary relu
// CHECK-NEXT:      df.yield
// With no pattern, each op is opaque.
// BARE-LABEL:  func @anchor_takes_an_epilogue_and_a_transpose
// BARE-COUNT-6:  df.fused
// BARE-LABEL:  func @one_leader_in_a_kernel
func.func @anchor_takes_an_epilogue_and_a_transpose(%x: !x, %w: !x, %b: tensor<4xf32>) -> !x {
  %e = df.unary exp %x : !x
  %t = df.transpose %e [1, 0] : !x -> !x
  %p = df.matmul %t, %w : (!x, !x) -> !x
  %bias = df.broadcast %b : tensor<4xf32> -> !x
  %s = df.binary add %p, %bias : !x
  %y = df.unary relu %s : !x
  return %y : !x
}

// CHECK-LABEL: func @one_leader_in_a_kernel
// CHECK:           df.matmul
// CHECK-NEXT:      df.binary add
// CHECK-NEXT:      df.yield
// CHECK:           df.softmax
// CHECK-NEXT:      df.unary neg
// CHECK-NEXT:      df.yield
func.func @one_leader_in_a_kernel(%x: !x) -> !x {
  %p = df.matmul %x, %x : (!x, !x) -> !x
  %s = df.binary add %p, %x : !x
  %r = df.softmax %s : !x
  %y = df.unary neg %r : !x
  return %y : !x
}

// CHECK-LABEL: func @nothing_is_computed_twice
// CHECK:           df.unary exp
// CHECK-NEXT:      df.yield
// CHECK:           df.transpose
// CHECK-NEXT:      df.binary add
func.func @nothing_is_computed_twice(%x: !x) -> !x {
  %e = df.unary exp %x : !x
  %t = df.transpose %e [1, 0] : !x -> !x
  %y = df.binary add %e, %t : !x
  return %y : !x
}

// CHECK-LABEL: func @dropout_is_opaque
// CHECK:           df.unary exp
// CHECK-NEXT:      df.yield
// CHECK:         ^bb0
// CHECK-NEXT:      %[[Y:.+]], %{{.+}} = df.dropout
// CHECK-NEXT:      df.yield %[[Y]] :
// CHECK:         ^bb0
// CHECK-NEXT:      df.unary neg
// JOINED-LABEL: func @dropout_is_opaque
// JOINED:          df.unary exp
// JOINED-NEXT:     df.dropout
// JOINED-NEXT:     df.unary neg
func.func @dropout_is_opaque(%x: !x, %p: tensor<f32>, %key: !df.key) -> !x {
  %e = df.unary exp %x : !x
  %d, %mask = df.dropout %e, %p, %key site 0 : !x
  %y = df.unary neg %d : !x
  return %y : !x
}

// CHECK-LABEL: func @each_output_is_written
// CHECK:         %[[E:.+]] = df.fused(%arg0)
// CHECK:         %[[VIEW:.+]] = df.reshape %[[E]]
// CHECK-NEXT:    %[[AGAIN:.+]] = df.fused(%[[E]])
// CHECK:         %[[INPUT:.+]] = df.fused(%arg0)
// CHECK:         return %[[VIEW]], %[[AGAIN]], %[[INPUT]]
func.func @each_output_is_written(%x: !x) -> (tensor<16xf32>, !x, !x) {
  %e = df.unary exp %x : !x
  %v = df.reshape %e : !x -> tensor<16xf32>
  return %v, %e, %x : tensor<16xf32>, !x, !x
}

// A value that is read again much later is one more result of its first reader's kernel.
// CHECK-LABEL: func @shared
// CHECK:       %[[BOTH:.*]]:2 = df.fused
// CHECK:       df.matmul
// CHECK:       df.unary gelu
// CHECK:       df.fused(%[[BOTH]]#1)
// CHECK-NEXT:  ^bb0
// CHECK-NEXT:  df.softmax
func.func @shared(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %product = df.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %first = df.unary gelu %product : tensor<4x4xf32>
  %later = df.softmax %product : tensor<4x4xf32>
  return %first, %later : tensor<4x4xf32>, tensor<4x4xf32>
}

// An epilogue ends at its codes, which are the smallest form in which to store the tensor.
// CHECK-LABEL: func @codes_pass_between_kernels
// CHECK:           df.matmul
// CHECK-NEXT:      df.round_saturate
// CHECK-NEXT:      df.yield
// CHECK:           df.matmul
// CHECK-NEXT:      df.cast
// CHECK-NEXT:      df.binary add
func.func @codes_pass_between_kernels(%x: !x, %w: !x, %zero: tensor<4x4xui8>) -> !x {
  %first = df.matmul %x, %x : (!x, !x) -> !x
  %codes = df.round_saturate %first, %zero : !x -> tensor<4x4xui8>
  %second = df.matmul %x, %w : (!x, !x) -> !x
  %residual = df.cast %codes : tensor<4x4xui8> -> !x
  %y = df.binary add %second, %residual : !x
  return %y : !x
}

// CHECK-LABEL: func @a_dot_product_takes_no_transpose
// CHECK:           df.transpose
// CHECK-NEXT:      df.yield
// CHECK:           df.matmul
func.func @a_dot_product_takes_no_transpose(%x: tensor<4x4xui8>, %w: tensor<1x1x16xi8>) -> tensor<4x4xi32> {
  %t = df.transpose %x [1, 0] : tensor<4x4xui8> -> tensor<4x4xui8>
  %y = df.matmul %t, packed %w with <u8i8x4> : (tensor<4x4xui8>, tensor<1x1x16xi8>) -> tensor<4x4xi32>
  return %y : tensor<4x4xi32>
}
