// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 --df-call-libraries | FileCheck %s
// RUN: dropforge-opt %s --df-set-target=gpu=sm_75 --df-call-libraries='cudnn-dropout=false tf32' \
// RUN:   | FileCheck %s --check-prefix=OPTIONS --implicit-check-not=cudnn_dropout
// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 --df-call-libraries --mlir-pass-statistics \
// RUN:   -o /dev/null 2>&1 | FileCheck %s --check-prefix=COUNTS

// COUNTS:      df-call-libraries
// COUNTS-NEXT:   10 matmuls
// COUNTS-NEXT:   2 biases
// COUNTS-NEXT:   2 residuals
// COUNTS-NEXT:   1 activations
// COUNTS-NEXT:   1 integer-matmuls
// COUNTS-NEXT:   8 convolutions
// COUNTS-NEXT:   3 dropouts
// COUNTS-NEXT:   3 unsuitable-dropouts

// CHECK-LABEL: func @dense
// CHECK-NEXT:  %[[Y:.*]] = df.cublaslt_matmul %arg0, %arg1 bias %arg2 sizes [1, 8, 5, 3] {transpose_rhs}
// CHECK-NEXT:  df.unary relu %[[Y]]
// OPTIONS:     {tf32, transpose_rhs}
func.func @dense(%x: tensor<8x3xf32>, %w: tensor<5x3xf32>, %b: tensor<5xf32>) -> tensor<8x5xf32> {
  %t = df.transpose %w [1, 0] : tensor<5x3xf32> -> tensor<3x5xf32>
  %p = df.matmul %x, %t : (tensor<8x3xf32>, tensor<3x5xf32>) -> tensor<8x5xf32>
  %wide = df.broadcast %b : tensor<5xf32> -> tensor<8x5xf32>
  %s = df.binary add %p, %wide : tensor<8x5xf32>
  %y = df.unary relu %s : tensor<8x5xf32>
  return %y : tensor<8x5xf32>
}

// CHECK-LABEL:   func @activations
// CHECK:         df.unary relu
// CHECK:         df.unary gelu_tanh
// OPTIONS-LABEL: func @activations
// OPTIONS:       df.unary relu
// OPTIONS:       df.cublaslt_matmul {{.*}} {gelu_tanh, tf32}
func.func @activations(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %p = df.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %r = df.unary relu %p : tensor<4x4xf32>
  %q = df.matmul %r, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %y = df.unary gelu_tanh %q : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// A column is no bias.
// CHECK-LABEL: func @column
// CHECK:       df.cublaslt_matmul %arg0, %arg0 sizes
// CHECK:       df.binary add
func.func @column(%x: tensor<4x4xf32>, %b: tensor<4x1xf32>) -> tensor<4x4xf32> {
  %p = df.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %wide = df.broadcast %b : tensor<4x1xf32> -> tensor<4x4xf32>
  %y = df.binary add %p, %wide : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// The sum with `%n` would need a kernel either way.
// CHECK-LABEL: func @residuals
// CHECK-NEXT:  df.cublaslt_matmul %arg0, %arg0 residual %arg1 sizes
// CHECK:       df.cublaslt_matmul %0, %arg0 sizes
// CHECK:       df.binary add
func.func @residuals(%x: tensor<4x4xf32>, %z: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %p = df.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %s = df.binary add %z, %p : tensor<4x4xf32>
  %q = df.matmul %s, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %n = df.unary neg %z : tensor<4x4xf32>
  %y = df.binary add %q, %n : tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

!heads = tensor<2x5x4xf32>

// A misaligned slice is copied, and so is a transpose that leaves no axis of a matrix contiguous.
// CHECK-LABEL: func @views
// CHECK:       df.cublaslt_matmul %arg0 view [0, 4, 8], %arg1 view [0, 0, 4] sizes [2, 5, 4, 4]
// CHECK:       %[[SLICE:.*]] = df.slice
// CHECK:       df.cublaslt_matmul %[[SLICE]], %arg1 view
// CHECK:       %[[MOVED:.*]] = df.transpose %arg3
// CHECK:       df.cublaslt_matmul %[[MOVED]], %arg1 view
func.func @views(%x: tensor<5x2x4xf32>, %w: tensor<1x4x4xf32>, %wide: tensor<2x5x8xf32>,
                 %last: tensor<5x4x2xf32>) -> (!heads, !heads, !heads) {
  %shared = df.broadcast %w : tensor<1x4x4xf32> -> tensor<2x4x4xf32>
  %t = df.transpose %x [1, 0, 2] : tensor<5x2x4xf32> -> !heads
  %a = df.matmul %t, %shared : (!heads, tensor<2x4x4xf32>) -> !heads
  %s = df.slice %wide from [0, 0, 1] step [1, 1, 1] : tensor<2x5x8xf32> -> !heads
  %b = df.matmul %s, %shared : (!heads, tensor<2x4x4xf32>) -> !heads
  %u = df.transpose %last [2, 0, 1] : tensor<5x4x2xf32> -> !heads
  %c = df.matmul %u, %shared : (!heads, tensor<2x4x4xf32>) -> !heads
  return %a, %b, %c : !heads, !heads, !heads
}

!pixels = tensor<2x7x8xf16>

// CHECK-LABEL: func @epilogue
// CHECK:       %[[X:.*]] = df.pad %arg0 {{.*}} -> tensor<2x9x8xf16>
// CHECK:       %[[Y:.*]] = df.cudnn_conv %[[X]], {{.*}} bias %arg2 residual %arg3 {relu}
// CHECK-NEXT:  return %[[Y]]
func.func @epilogue(%x: tensor<2x9x3xf16>, %f: tensor<3x3x8xf16>, %b: tensor<8xf16>, %z: !pixels)
    -> !pixels {
  %c = df.conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x3xf16>, tensor<3x3x8xf16>) -> !pixels
  %wide = df.broadcast %b : tensor<8xf16> -> !pixels
  %s = df.binary add %c, %wide : !pixels
  %t = df.binary add %s, %z : !pixels
  %y = df.unary relu %t : !pixels
  return %y : !pixels
}

// CHECK-LABEL: func @long_sums
// CHECK:       df.cudnn_conv {{.*}} groups 1 :
// CHECK-NEXT:  df.unary relu
func.func @long_sums(%x: tensor<2x9x256xf16>, %f: tensor<3x256x8xf16>) -> !pixels {
  %c = df.conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x256xf16>, tensor<3x256x8xf16>) -> !pixels
  %y = df.unary relu %c : !pixels
  return %y : !pixels
}

// CHECK-LABEL: func @depthwise
// CHECK:       df.cudnn_conv %arg0, {{.*}} groups 4 :
// CHECK-NEXT:  df.unary relu
func.func @depthwise(%x: tensor<2x9x4xf32>, %f: tensor<3x1x4xf32>) -> tensor<2x7x4xf32> {
  %c = df.conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 4
      : (tensor<2x9x4xf32>, tensor<3x1x4xf32>) -> tensor<2x7x4xf32>
  %y = df.unary relu %c : tensor<2x7x4xf32>
  return %y : tensor<2x7x4xf32>
}

// CHECK-LABEL:   func @layers
// CHECK:         %[[C:.*]] = df.cudnn_conv {{.*}} {channels_first} : (tensor<2x4x9xf32>, tensor<6x4x3xf32>)
// CHECK-NEXT:    %[[T:.*]] = df.transpose %[[C]] [0, 2, 1]
// CHECK-NEXT:    df.softmax %[[T]] :
// OPTIONS-LABEL: func @layers
// OPTIONS:       %[[F:.*]] = df.transpose %arg1 [2, 0, 1]
// OPTIONS-NEXT:  df.cudnn_conv %arg0, %[[F]] {{.*}} {tf32} : {{.*}} tensor<6x3x4xf32>)
func.func @layers(%x: tensor<2x9x4xf32>, %f: tensor<3x4x6xf32>) -> tensor<2x7x6xf32> {
  %c = df.conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<3x4x6xf32>) -> tensor<2x7x6xf32>
  %y = df.softmax %c : tensor<2x7x6xf32>
  return %y : tensor<2x7x6xf32>
}

// Only the first convolution is a matmul, since the second has a stride.
// CHECK-LABEL: func @pointwise
// CHECK-NEXT:  df.cublaslt_matmul %arg0, %arg1 sizes [1, 18, 4, 4]
// CHECK:       df.cudnn_conv
func.func @pointwise(%x: tensor<2x9x4xf32>, %f: tensor<1x4x4xf32>) -> tensor<2x5x4xf32> {
  %c = df.conv %x, %f <size [1] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<1x4x4xf32>) -> tensor<2x9x4xf32>
  %y = df.conv %c, %f <size [1] stride [2] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<1x4x4xf32>) -> tensor<2x5x4xf32>
  return %y : tensor<2x5x4xf32>
}

// CHECK-LABEL:   func @gradients
// CHECK:         df.cudnn_conv_transpose {{.*}} {channels_first} {{.*}} -> tensor<2x4x9xf32>
// CHECK:         df.cudnn_filter_gradient {{.*}} {channels_first} {{.*}} -> tensor<6x4x3xf32>
// CHECK:         df.softmax_gradient %arg2, %arg3 :
// OPTIONS-LABEL: func @gradients
// OPTIONS:       %[[F:.*]] = df.transpose %arg1 [2, 0, 1]
// OPTIONS:       df.cudnn_conv_transpose %arg2, %[[F]] {{.*}} -> tensor<2x9x4xf32>
// OPTIONS:       %[[G:.*]] = df.cudnn_filter_gradient %arg0, %arg2 {{.*}} -> tensor<6x3x4xf32>
// OPTIONS:       df.transpose %[[G]] [1, 2, 0]
func.func @gradients(%x: tensor<2x9x4xf32>, %f: tensor<3x4x6xf32>, %dy: tensor<2x7x6xf32>,
                     %y: tensor<2x7x6xf32>)
    -> (tensor<2x9x4xf32>, tensor<1x3x4x6xf32>, tensor<2x7x6xf32>) {
  %dx = df.conv_transpose %dy, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x7x6xf32>, tensor<3x4x6xf32>) -> tensor<2x9x4xf32>
  %df = df.filter_gradient %x, %dy <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<2x7x6xf32>) -> tensor<1x3x4x6xf32>
  %ds = df.softmax_gradient %dy, %y : tensor<2x7x6xf32>
  return %dx, %df, %ds : tensor<2x9x4xf32>, tensor<1x3x4x6xf32>, tensor<2x7x6xf32>
}

// CHECK-LABEL:   func @bfloat16
// CHECK:         df.cudnn_conv{{.*}} -> tensor<2x7x6xbf16>
// OPTIONS-LABEL: func @bfloat16
// OPTIONS:       df.cudnn_conv{{.*}} {channels_first} : {{.*}} -> tensor<2x6x7xf32>
// OPTIONS:       df.cast
func.func @bfloat16(%x: tensor<2x9x4xbf16>, %f: tensor<3x4x6xbf16>) -> tensor<2x7x6xbf16> {
  %y = df.conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xbf16>, tensor<3x4x6xbf16>) -> tensor<2x7x6xbf16>
  return %y : tensor<2x7x6xbf16>
}

// The first call seeds the states, so it must know the second's seed.
// CHECK-LABEL: func @seeds
// CHECK:       df.cudnn_dropout {{.*}} {seed = [[SEED:[0-9]+]] : ui32}
// CHECK-NEXT:  df.cudnn_dropout {{.*}} {node_seed = {{.*}}, seed = [[SEED]] : ui32}
func.func @seeds(%x: tensor<8xf32>, %key: !df.key) -> tensor<8xf32> {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %a:2 = df.dropout %x, %ratio, %key site 0 : tensor<8xf32>
  %b:2 = df.dropout %a#0, %ratio, %key site 1 seed 7 : tensor<8xf32>
  return %b#0 : tensor<8xf32>
}

// The second dropout of a site is its gradient.
// CHECK-LABEL: func @dropouts
// CHECK:       %[[D:.*]], %[[RESERVE:.*]] = df.cudnn_dropout %arg0 ratio 5.0{{.*}} -> (tensor<8x9xf32>, tensor<3xi32>)
// CHECK-NEXT:  df.cudnn_dropout_gradient %[[D]], %[[RESERVE]]
// CHECK-NEXT:  df.dropout {{.*}} axes [1]
// CHECK-NEXT:  df.dropout {{.*}} cudnn_off
// CHECK-NEXT:  df.dropout %{{.*}}, %arg1
func.func @dropouts(%x: tensor<8x9xf32>, %free: tensor<f32>, %key: !df.key) -> tensor<8x9xf32> {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %a:2 = df.dropout %x, %ratio, %key site 0 : tensor<8x9xf32>
  %b:2 = df.dropout %a#0, %ratio, %key site 0 : tensor<8x9xf32>
  %c:2 = df.dropout %b#0, %ratio, %key site 1 axes [1] : tensor<8x9xf32>
  %d:2 = df.dropout %c#0, %ratio, %key site 2 cudnn_off : tensor<8x9xf32>
  %e:2 = df.dropout %d#0, %free, %key site 3 : tensor<8x9xf32>
  return %e#0 : tensor<8x9xf32>
}

// CHECK-LABEL: func @integers
// CHECK:       df.binary mul {{.*}} : tensor<4x4x4xi32>
// CHECK-NEXT:  df.reduce sum {{.*}} axes [1]
func.func @integers(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %y = df.matmul %x, %x : (tensor<4x4xi32>, tensor<4x4xi32>) -> tensor<4x4xi32>
  return %y : tensor<4x4xi32>
}
