// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// The best value starts as NaN, and a tie keeps the earlier tap.
// CHECK-LABEL: func private @pool_argmax
// CHECK:         %[[NAN:.+]] = arith.constant dense<0x7FC00000> : vector<32xf32>
// CHECK:         arith.cmpf ole, %{{.*}}, %[[NAN]]
// CHECK:         vector.store %{{.*}} vector<32xi32>
func.func @main(%x: tensor<1x12x32xf32>) -> tensor<1x6x32xi32> {
  %taps = df.pool_argmax %x <size [2] stride [2] dilation [1] low [0] high [0]>
      : tensor<1x12x32xf32> -> tensor<1x6x32xi32>
  return %taps : tensor<1x6x32xi32>
}

// -----

// Each input pixel gathers from the windows over it. So the result is never read, and it can have an
// epilogue.
// CHECK-LABEL: func private @pool_gradient_neg
// CHECK-NOT:     vector.load %arg4
// CHECK:         scf.for {{.*}} -> (vector<32xf32>)
// CHECK:           arith.cmpi eq, {{.*}} : vector<32xi32>
// CHECK-NOT:     vector.load %arg4
// CHECK:         arith.negf
// CHECK:         vector.store %{{.*}}, %arg4
func.func @main(%dy: tensor<1x10x32xf32>, %taps: tensor<1x10x32xi32>) -> tensor<1x12x32xf32> {
  %dx = df.pool_gradient max %dy, %taps <size [3] stride [1] dilation [1] low [0] high [0]>
      : (tensor<1x10x32xf32>, tensor<1x10x32xi32>) -> tensor<1x12x32xf32>
  %y = df.unary neg %dx : tensor<1x12x32xf32>
  return %y : tensor<1x12x32xf32>
}
