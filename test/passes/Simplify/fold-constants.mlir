// RUN: dropforge-opt %s --df-fold-constants | FileCheck %s

// CHECK-LABEL: func @chain
// CHECK-NEXT:    df.constant dense<{{\[\[}}11, 33], [12, 34]]>
// CHECK-NEXT:    return
func.func @chain() -> tensor<2x2xi32> {
  %a = df.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %b = df.constant dense<[10, 30]> : tensor<2xi32>
  %t = df.transpose %a [1, 0] : tensor<2x2xi32> -> tensor<2x2xi32>
  %w = df.broadcast %b : tensor<2xi32> -> tensor<2x2xi32>
  %s = df.binary add %t, %w : tensor<2x2xi32>
  return %s : tensor<2x2xi32>
}

// CHECK-LABEL: func @repeats_stay_a_broadcast
// CHECK-NEXT:    %[[ROW:.+]] = df.constant dense<[-1.000000e+00, -2.000000e+00]>
// CHECK-NEXT:    df.broadcast %[[ROW]] : tensor<2xf32> -> tensor<100000000x2xf32>
func.func @repeats_stay_a_broadcast() -> tensor<100000000x2xf32> {
  %a = df.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %b = df.broadcast %a : tensor<2xf32> -> tensor<100000000x2xf32>
  %c = df.unary neg %b : tensor<100000000x2xf32>
  return %c : tensor<100000000x2xf32>
}

// CHECK-LABEL: func private @left_to_run_time
// CHECK-DAG:     df.iota
// CHECK-DAG:     df.binary div
// CHECK-DAG:     df.pack
// CHECK-DAG:     df.dropout
func.func private @left_to_run_time(%key: !df.key)
    -> (tensor<100000000xi64>, tensor<2xi32>, tensor<1x2x8xf32>, tensor<2x2xf32>) {
  %huge = df.iota axis 0 : tensor<100000000xi64>
  %n = df.constant dense<[1, 0]> : tensor<2xi32>
  %fails = df.binary div %n, %n : tensor<2xi32>
  %w = df.constant dense<1.0> : tensor<2x2xf32>
  %packed = df.pack %w : tensor<2x2xf32> -> tensor<1x2x8xf32>
  %p = df.constant dense<0.5> : tensor<f32>
  %drawn:2 = df.dropout %w, %p, %key site 0 : tensor<2x2xf32>
  return %huge, %fails, %packed, %drawn#0
      : tensor<100000000xi64>, tensor<2xi32>, tensor<1x2x8xf32>, tensor<2x2xf32>
}
