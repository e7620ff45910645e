// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A strip of 7 pixels takes 21 multiply-adds for each row of the filter, all from the stack.
// CHECK-LABEL:    func private @conv
// CHECK:            %{{.*}}:7 = scf.for %{{.*}} = %c0 to %c3
// CHECK-NOT:          {{load %arg|scf.if}}
// CHECK-COUNT-21:     vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT:         scf.yield
func.func @main(%x: tensor<1x14x14x32xf32>, %w: tensor<3x3x1x32xf32>) -> tensor<1x14x14x32xf32> {
  %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 32
      : (tensor<1x14x14x32xf32>, tensor<3x3x1x32xf32>) -> tensor<1x14x14x32xf32>
  return %y : tensor<1x14x14x32xf32>
}

// -----

// With groups of two channels, the patch has a vector for each member of a group.
// CHECK-LABEL: func private @conv
// CHECK:         vector.shuffle {{.*}} [0, 0, 2, 2, 4, 4,
// CHECK:         vector.shuffle {{.*}} [1, 1, 3, 3, 5, 5,
func.func @main(%x: tensor<1x14x32xf32>, %w: tensor<3x2x32xf32>) -> tensor<1x14x32xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 16
      : (tensor<1x14x32xf32>, tensor<3x2x32xf32>) -> tensor<1x14x32xf32>
  return %y : tensor<1x14x32xf32>
}

// -----

// Bytes are summed as floats, which hold three of their products exactly.
// CHECK-LABEL: func private @conv
// CHECK:         arith.uitofp
// CHECK:         vector.fma
// CHECK:         arith.fptosi
func.func @main(%x: tensor<1x14x32xui8>, %w: tensor<3x1x32xi8>) -> tensor<1x12x32xi32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [0] high [0]> groups 32
      : (tensor<1x14x32xui8>, tensor<3x1x32xi8>) -> tensor<1x12x32xi32>
  return %y : tensor<1x12x32xi32>
}

// -----

// Products with 16-bit weights could round, so they are summed as integers.
// CHECK-LABEL: func private @conv
// CHECK-NOT:     f32
// CHECK:         arith.muli {{.*}} : vector<8xi32>
// CHECK-NOT:     f32
func.func @main(%x: tensor<1x14x32xui8>, %w: tensor<3x1x32xi16>) -> tensor<1x12x32xi32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [0] high [0]> groups 32
      : (tensor<1x14x32xui8>, tensor<3x1x32xi16>) -> tensor<1x12x32xi32>
  return %y : tensor<1x12x32xi32>
}
