// RUN: dropforge-opt %s --df-widen-halves | FileCheck %s
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=znver4' --df-widen-halves \
// RUN:   | FileCheck %s --check-prefix=DOT
// RUN: dropforge-opt %s --df-set-target=gpu=sm_90 --df-widen-halves | FileCheck %s --check-prefix=GPU

// CHECK-LABEL: func @chain
// CHECK:       %[[X:.*]] = df.cast %arg0 : tensor<2x4xf16> -> tensor<2x4xf32>
// CHECK-NEXT:  %[[EXP:.*]] = df.unary exp %[[X]] : tensor<2x4xf32>
// CHECK-NEXT:  %[[MOVED:.*]] = df.transpose %[[EXP]]
// CHECK-NEXT:  %[[SUM:.*]] = df.reduce sum %[[MOVED]]
// CHECK-NEXT:  %[[Y:.*]] = df.cast %[[SUM]] : tensor<4x1xf32> -> tensor<4x1xf16>
// CHECK-NEXT:  return %[[Y]]
func.func @chain(%x: tensor<2x4xf16>) -> tensor<4x1xf16> {
  %e = df.unary exp %x : tensor<2x4xf16>
  %t = df.transpose %e [1, 0] : tensor<2x4xf16> -> tensor<4x2xf16>
  %y = df.reduce sum %t axes [1] : tensor<4x2xf16> -> tensor<4x1xf16>
  return %y : tensor<4x1xf16>
}

// CHECK-LABEL: func @casts
// CHECK-NEXT:  %[[ROUNDED:.*]] = df.cast %arg0 : tensor<4xf32> -> tensor<4xbf16>
// CHECK-NEXT:  %[[WIDE:.*]] = df.cast %[[ROUNDED]]
// CHECK-NEXT:  df.binary sub %[[WIDE]], %arg0
func.func @casts(%x: tensor<4xf32>) -> tensor<4xbf16> {
  %own = df.cast %x : tensor<4xf32> -> tensor<4xbf16>
  %back = df.cast %x {elidable} : tensor<4xf32> -> tensor<4xbf16>
  %y = df.binary sub %own, %back : tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// CHECK-LABEL: func @stored_halves_are_read_as_they_are
// CHECK-NEXT:  %[[MOVED:.*]] = df.transpose %arg0
// CHECK-NEXT:  %[[SUMS:.*]] = df.matmul %arg0, %[[MOVED]] : {{.*}} -> tensor<4x4xf32>
// CHECK-NEXT:  df.cast %[[SUMS]] : tensor<4x4xf32> -> tensor<4x4xf16>
func.func @stored_halves_are_read_as_they_are(%x: tensor<4x4xf16>) -> tensor<4x4xf16> {
  %t = df.transpose %x [1, 0] : tensor<4x4xf16> -> tensor<4x4xf16>
  %y = df.matmul %x, %t : (tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  return %y : tensor<4x4xf16>
}

// A matmul reads its input unrounded, unless the CPU multiplies bfloat16. Weights keep their type,
// even if they are computed from constants.
// CHECK-LABEL: func @layer
// CHECK:       %[[EXP:.*]] = df.unary exp
// CHECK:       df.matmul %[[EXP]], %{{.*}} : (tensor<4x4xf32>, tensor<4x4xbf16>) -> tensor<4x4xf32>
// DOT-LABEL:   func @layer
// DOT:         df.matmul {{.*}} : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xf32>
func.func @layer(%x: tensor<4x4xbf16>) -> tensor<4x4xbf16> {
  %stored = df.constant dense<2.0> : tensor<4x4xbf16>
  %w = df.unary neg %stored : tensor<4x4xbf16>
  %e = df.unary exp %x : tensor<4x4xbf16>
  %y = df.matmul %e, %w : (tensor<4x4xbf16>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  return %y : tensor<4x4xbf16>
}

// CHECK-LABEL: func @a_bias_is_widened_before_its_broadcast
// CHECK:       %[[BIAS:.*]] = df.cast %{{.*}} : tensor<2xf16> -> tensor<2xf32>
// CHECK-NEXT:  df.broadcast %[[BIAS]]
func.func @a_bias_is_widened_before_its_broadcast(%x: tensor<4x2xf16>) -> tensor<4x2xf16> {
  %bias = df.constant dense<[1.0, 2.0]> : tensor<2xf16>
  %rows = df.broadcast %bias : tensor<2xf16> -> tensor<4x2xf16>
  %y = df.binary add %x, %rows : tensor<4x2xf16>
  return %y : tensor<4x2xf16>
}

// CHECK-LABEL: func @shared_activation
// CHECK:         %[[R:.+]] = df.unary relu
// CHECK:         df.unary exp %[[R]]
// GPU-LABEL:   func @shared_activation
// GPU:           %[[R:.+]] = df.unary relu
// GPU-NEXT:      %[[ROUNDED:.+]] = df.cast %[[R]]
// GPU-NEXT:      %[[WIDE:.+]] = df.cast %[[ROUNDED]]
// GPU-NEXT:      df.unary exp %[[WIDE]]
func.func @shared_activation(%x: tensor<8xf16>) -> (tensor<8xf16>, tensor<8xf16>) {
  %r = df.unary relu %x : tensor<8xf16>
  %e = df.unary exp %r : tensor<8xf16>
  return %r, %e : tensor<8xf16>, tensor<8xf16>
}
