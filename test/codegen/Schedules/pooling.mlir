// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A window inside the image has its three taps unrolled, and one at the border is a loop.
// CHECK-LABEL:   func private @pool
// CHECK:           scf.if {{.*}} -> (vector<32xf32>)
// CHECK-NOT:         scf.for
// CHECK-COUNT-3:     vector.load %arg2
// CHECK-NOT:         vector.load
// CHECK:           } else {
// CHECK:             scf.for
// CHECK:               vector.load %arg2
// CHECK:           arith.divf
func.func @main(%x: tensor<1x12x32xf32>) -> tensor<1x12x32xf32> {
  %y = df.pool mean %x <size [3] stride [1] dilation [1] low [1] high [1]>
      : tensor<1x12x32xf32> -> tensor<1x12x32xf32>
  return %y : tensor<1x12x32xf32>
}

// -----

// A window of very many taps is a loop that adds in float64.
// CHECK-LABEL: func private @pool
// CHECK:         scf.for {{.*}} to %c2000 {{.*}} -> (vector<8xf64>)
func.func @main(%x: tensor<1x2000x8xf32>) -> tensor<1x1x8xf32> {
  %y = df.pool mean %x <size [2000] stride [1] dilation [1] low [0] high [0]>
      : tensor<1x2000x8xf32> -> tensor<1x1x8xf32>
  return %y : tensor<1x1x8xf32>
}
