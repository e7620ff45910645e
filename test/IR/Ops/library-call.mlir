// Each library call prints as it parses.
//
// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --cse | FileCheck %s --check-prefix=CSE

!image = tensor<2x9x4xf32>
!filter = tensor<6x3x4xf32>
!windows = tensor<2x7x6xf32>

// CHECK-LABEL: func @layers
func.func @layers(%x: !image, %f: !filter, %w: tensor<5x6xf32>, %b: tensor<5xf32>) {
  // CHECK: df.cudnn_conv %arg0, %arg1 <size [3] {{.*}}> groups 1 {tf32} :
  %y = df.cudnn_conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1 {tf32}
      : (!image, !filter) -> !windows
  // CHECK: df.cudnn_conv_transpose %0, %arg1 <size [3]
  %dx = df.cudnn_conv_transpose %y, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (!windows, !filter) -> !image
  // CHECK: df.cudnn_filter_gradient %arg0, %0 <size [3]
  %df = df.cudnn_filter_gradient %x, %y <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (!image, !windows) -> !filter
  // CHECK: df.cublaslt_matmul %0, %arg2 bias %arg3 sizes [1, 14, 5, 6] {gelu_tanh, transpose_rhs} :
  %p = df.cublaslt_matmul %y, %w bias %b sizes [1, 14, 5, 6] {gelu_tanh, transpose_rhs}
      : (!windows, tensor<5x6xf32>, tensor<5xf32>) -> tensor<2x7x5xf32>
  // CHECK: df.cublaslt_matmul %0, %arg2 sizes [1, 14, 5, 6] into [#df.place<slot 0 at 64>] :
  %q = df.cublaslt_matmul %y, %w sizes [1, 14, 5, 6] into [#df.place<slot 0 at 64>]
      : (!windows, tensor<5x6xf32>) -> tensor<2x7x5xf32>
  return
}

// Two draws give different masks, so they are not merged. Two uses of one mask are.
// CHECK-LABEL: func @dropouts
// CHECK:       df.cudnn_dropout %arg0 ratio 5.000000e-01 {seed = 7 : ui32} :
// CHECK:       df.cudnn_dropout_gradient %arg0, %{{.*}} ratio 5.000000e-01 :
// CSE-LABEL:   func @dropouts
// CSE-COUNT-2: df.cudnn_dropout %arg0
// CSE-NEXT:    df.cudnn_dropout_gradient
// CSE-NEXT:    return
func.func @dropouts(%x: !image) -> (!image, !image, !image) {
  %a:2 = df.cudnn_dropout %x ratio 0.5 {seed = 7 : ui32} : (!image) -> (!image, tensor<3xi32>)
  %b:2 = df.cudnn_dropout %x ratio 0.5 {seed = 7 : ui32} : (!image) -> (!image, tensor<3xi32>)
  %c = df.cudnn_dropout_gradient %x, %a#1 ratio 0.5 : (!image, tensor<3xi32>) -> !image
  %d = df.cudnn_dropout_gradient %x, %a#1 ratio 0.5 : (!image, tensor<3xi32>) -> !image
  return %b#0, %c, %d : !image, !image, !image
}

!sequence = tensor<9x4x8xf32>
!state = tensor<1x4x8xf32>
!weights = tensor<1x32x8xf32>
!biases = tensor<1x64xf32>

// CHECK-LABEL: func @recurrent
func.func @recurrent(%x: !sequence, %h: !state, %w: !weights, %b: !biases) {
  // CHECK: df.cudnn_rnn lstm %arg0 from(%arg1, %arg1) layers(%arg2, %arg2, %arg3) site 2 {keeps_reserve} :
  %y:3 = df.cudnn_rnn lstm %x from(%h, %h) layers(%w, %w, %b) site 2 {keeps_reserve}
      : (!sequence, !state, !state, !weights, !weights, !biases) -> (!sequence, !state, !state)
  // CHECK: df.cudnn_rnn_gradient lstm %arg0 from(%arg1, %arg1) to %{{.*}} gradients %arg0(%arg1, %arg1) site 2 :
  %d:6 = df.cudnn_rnn_gradient lstm %x from(%h, %h) to %y#0 gradients %x(%h, %h) site 2
      : (!sequence, !state, !state, !sequence, !sequence, !state, !state)
      -> (!sequence, !state, !state, !weights, !weights, !biases)
  return
}

// CHECK-LABEL: func @epilogues
func.func @epilogues(%x: !image, %f: !filter, %b: tensor<6xf32>, %z: !windows,
                     %first: tensor<2x4x9xf32>, %g: tensor<6x4x3xf32>) {
  // CHECK: df.cudnn_conv %arg0, %arg1 {{.*}} groups 1 bias %arg2 residual %arg3 {relu} :
  %y = df.cudnn_conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      bias %b residual %z {relu} : (!image, !filter, tensor<6xf32>, !windows) -> !windows
  // CHECK: df.cudnn_conv %arg4, %arg5 {{.*}} {channels_first} :
  %t = df.cudnn_conv %first, %g <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      {channels_first} : (tensor<2x4x9xf32>, tensor<6x4x3xf32>) -> tensor<2x6x7xf32>
  // CHECK: df.cublaslt_matmul %arg0 view [4, 36, 4], %arg1 view [0, 0, 6] residual %arg3 sizes
  %p = df.cublaslt_matmul %x view [4, 36, 4], %f view [0, 0, 6] residual %z sizes [2, 7, 6, 4]
      : (!image, !filter, !windows) -> !windows
  return
}

!heads = tensor<1x4x1x8xf16>
!rows = tensor<1x1x4xf32>

// CHECK-LABEL: func @attention
func.func @attention(%q: !heads, %bias: tensor<1x1x1x4xf16>, %seed: tensor<2xi64>) {
  // CHECK: df.cudnn_attention %arg0 view [0, 32, 8, 8], {{.*}} bias %arg1 seed %arg2 ratio 2.5{{.*}} :
  %y:2 = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 bias %bias seed %seed ratio 0.25
      : (!heads, !heads, !heads, tensor<1x1x1x4xf16>, tensor<2xi64>) -> (!heads, !rows)
  // CHECK: df.cudnn_attention_gradient {{.*}} to {{.*}} from %arg0 {causal} :
  %d:3 = df.cudnn_attention_gradient %q view [0, 32, 8, 8], %q view [0, 32, 8, 8],
      %q view [0, 32, 8, 8] sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 to %y#0, %y#1 from %q {causal}
      : (!heads, !heads, !heads, !heads, !rows, !heads) -> (!heads, !heads, !heads)
  return
}
