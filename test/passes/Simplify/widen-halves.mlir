// RUN: dropforge-opt %s --df-widen-halves | FileCheck %s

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

// CHECK-LABEL: func @products_and_moves_stay
// CHECK-NOT:   f32
func.func @products_and_moves_stay(%x: tensor<4x4xf16>) -> tensor<4x4xf16> {
  %t = df.transpose %x [1, 0] : tensor<4x4xf16> -> tensor<4x4xf16>
  %y = df.matmul %x, %t : (tensor<4x4xf16>, tensor<4x4xf16>) -> tensor<4x4xf16>
  return %y : tensor<4x4xf16>
}
