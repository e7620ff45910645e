// RUN: split-file %s %t
// RUN: dropforge-opt %t/cpu.mlir --df-expand-recurrent | FileCheck %t/cpu.mlir --implicit-check-not=df.recurrent
// RUN: dropforge-opt %t/gpu.mlir --df-expand-recurrent --verify-diagnostics | FileCheck %t/gpu.mlir

//--- cpu.mlir
!x = tensor<9x4x3xf32>

// The input's matmul comes before the scan, and only the state's is inside it.
// CHECK-LABEL: func @rnn
// CHECK:       df.matmul %arg0, {{.*}} -> tensor<9x4x8xf32>
// CHECK:       %[[STEPS:.*]] = df.scan({{.*}}) carried 1 :
// CHECK:         df.matmul {{.*}} -> tensor<4x8xf32>
// CHECK:         df.unary tanh
// CHECK:         df.yield
// CHECK:       df.slice %[[STEPS]] from [8, 0, 0]
func.func @rnn(%x: !x, %w: tensor<1x8x3xf32>, %r: tensor<1x8x8xf32>, %b: tensor<1x16xf32>,
               %h: tensor<1x4x8xf32>) -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>) {
  %y:2 = df.recurrent tanh %x, %w, %r, %b from %h
      : (!x, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>, tensor<1x4x8xf32>)
      -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return %y#0, %y#1 : tensor<9x4x8xf32>, tensor<1x4x8xf32>
}

// The second direction runs backwards, so its last state is that of step 0.
// CHECK-LABEL: func @bidirectional_lstm
// CHECK:       df.scan({{.*}}) carried 2 :
// CHECK:       %[[BACK:.*]]:2 = df.scan({{.*}}) carried 2 reverse :
// CHECK:       df.slice %[[BACK]]#1 from [0, 0, 0]
// CHECK:       df.concat {{.*}} -> tensor<9x2x4x2xf32>
func.func @bidirectional_lstm(%x: !x, %w: tensor<2x8x3xf32>, %r: tensor<2x8x2xf32>,
                              %b: tensor<2x16xf32>, %h: tensor<2x4x2xf32>) -> tensor<9x4x4xf32> {
  %y:3 = df.recurrent lstm %x, %w, %r, %b from %h, %h
      : (!x, tensor<2x8x3xf32>, tensor<2x8x2xf32>, tensor<2x16xf32>, tensor<2x4x2xf32>, tensor<2x4x2xf32>)
      -> (tensor<9x4x4xf32>, tensor<2x4x2xf32>, tensor<2x4x2xf32>)
  return %y#0 : tensor<9x4x4xf32>
}

// A small constant initial state stays a constant, so that no kernel has to fill it.
// CHECK-LABEL: func @constant_state
// CHECK:       %[[ZEROS:.*]] = df.constant dense<0.000000e+00> : tensor<4x8xf32>
// CHECK:       df.scan(%[[ZEROS]],
func.func @constant_state(%x: !x, %w: tensor<1x8x3xf32>, %r: tensor<1x8x8xf32>,
                          %b: tensor<1x16xf32>) -> tensor<9x4x8xf32> {
  %h = df.constant dense<0.0> : tensor<1x4x8xf32>
  %y:2 = df.recurrent tanh %x, %w, %r, %b from %h
      : (!x, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>, tensor<1x4x8xf32>)
      -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return %y#0 : tensor<9x4x8xf32>
}

//--- gpu.mlir
!w = tensor<1x1x1xf32>
!b = tensor<1x2xf32>
!any = tensor<?x1x1xf32, #df.dims<t, 1, 1>>
!long = tensor<65536x1x1xf32>
!half = tensor<1x1x1xbf16>

module attributes {df.remarks, df.target = #df.target<gpu = <architecture = "sm_90">>} {
  // CHECK-LABEL: func @static_length
  // CHECK-NEXT:    df.recurrent
  func.func @static_length(%w: !w, %b: !b) -> !w {
    %y:2 = df.recurrent tanh %w, %w, %w, %b from %w : (!w, !w, !w, !b, !w) -> (!w, !w)
    return %y#0 : !w
  }

  // CHECK-LABEL: func @symbolic_length
  // CHECK-NEXT:    df.require t le 65535
  // CHECK-NEXT:    df.recurrent
  func.func @symbolic_length(%x: !any, %w: !w, %b: !b) -> !any {
    %y:2 = df.recurrent tanh %x, %w, %w, %b from %w : (!any, !w, !w, !b, !w) -> (!any, !w)
    return %y#0 : !any
  }

  // cuDNN takes none of the layers below.
  // CHECK-LABEL: func @too_long
  // CHECK-NOT:     df.recurrent
  // CHECK:         df.scan
  func.func @too_long(%x: !long, %w: !w, %b: !b) -> !long {
    // expected-remark @+1 {{does not use cuDNN, since its sequence is too long}}
    %y:2 = df.recurrent tanh %x, %w, %w, %b from %w : (!long, !w, !w, !b, !w) -> (!long, !w)
    return %y#0 : !long
  }

  // CHECK-LABEL: func @bfloat16
  // CHECK-NOT:     df.recurrent
  // CHECK:         df.scan
  func.func @bfloat16(%w: !half, %b: tensor<1x2xbf16>) -> !half {
    // expected-remark @+1 {{does not use cuDNN, since its type is bfloat16}}
    %y:2 = df.recurrent tanh %w, %w, %w, %b from %w
        : (!half, !half, !half, tensor<1x2xbf16>, !half) -> (!half, !half)
    return %y#0 : !half
  }

  // CHECK-LABEL: func @no_features
  // CHECK-NOT:     df.recurrent
  // CHECK:         df.scan
  func.func @no_features(%x: tensor<1x1x0xf32>, %w: !w, %b: !b) -> !w {
    // expected-remark @+1 {{does not use cuDNN, since its input or its state has no features}}
    %y:2 = df.recurrent tanh %x, %x, %w, %b from %w
        : (tensor<1x1x0xf32>, tensor<1x1x0xf32>, !w, !b, !w) -> (!w, !w)
    return %y#0 : !w
  }

  // CHECK-LABEL: func @in_a_loop
  // CHECK:         df.scan
  // CHECK-NOT:     df.recurrent
  // CHECK:         df.scan
  func.func @in_a_loop(%xs: tensor<5x1x1x1xf32>, %w: !w, %b: !b) -> tensor<5x1x1x1xf32> {
    %ys = df.scan(%xs) carried 0 : (tensor<5x1x1x1xf32>) -> tensor<5x1x1x1xf32> {
    ^bb0(%x: !w):
      // expected-remark @+1 {{does not use cuDNN, since it is in a loop or a branch}}
      %y:2 = df.recurrent tanh %x, %w, %w, %b from %w : (!w, !w, !w, !b, !w) -> (!w, !w)
      df.yield %y#0 : !w
    }
    return %ys : tensor<5x1x1x1xf32>
  }
}
