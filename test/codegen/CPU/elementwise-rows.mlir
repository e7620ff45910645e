// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// Both axes make one row, so only the very last vector is masked.
// CHECK-LABEL: func private @exp
// CHECK:         vector.load %arg3
// CHECK-NEXT:    math.exp %{{.*}} : vector<8xf32>
// CHECK:         vector.maskedload %arg3
// CHECK:         vector.maskedstore %arg4
func.func @main(%x: tensor<?x3xf32, #df.dims<n, 3>>) -> tensor<?x3xf32, #df.dims<n, 3>> {
  %y = df.unary exp %x : tensor<?x3xf32, #df.dims<n, 3>>
  return %y : tensor<?x3xf32, #df.dims<n, 3>>
}

// -----

// A broadcast keeps the axes apart. A row of 11 is a vector of 8 and one of 3, with no mask.
// CHECK-LABEL: func private @add
// CHECK-NOT:     vector.from_elements
// CHECK:         arith.addf %{{.*}} : vector<8xf32>
// CHECK-NOT:     vector.create_mask
// CHECK:         arith.addf %{{.*}} : vector<3xf32>
func.func @main(%x: tensor<6x11xf32>, %bias: tensor<11xf32>) -> tensor<6x11xf32> {
  %b = df.broadcast %bias : tensor<11xf32> -> tensor<6x11xf32>
  %y = df.binary add %x, %b : tensor<6x11xf32>
  return %y : tensor<6x11xf32>
}
