// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A widely dilated window reads the image in place, with no patch on the stack.
// CHECK-LABEL:   func private @conv
// CHECK-NOT:       memref.alloca
// CHECK:           vector.load %arg2
// CHECK-COUNT-3:   vector.fma {{.*}} : vector<32xf32>
// CHECK-NOT:       vector.fma
// CHECK:           vector.store %{{.*}}, %arg4
func.func @main(%x: tensor<1x40x32xf32>, %w: tensor<3x1x32xf32>) -> tensor<1x24x32xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [8] low [0] high [0]> groups 32
      : (tensor<1x40x32xf32>, tensor<3x1x32xf32>) -> tensor<1x24x32xf32>
  return %y : tensor<1x24x32xf32>
}

// -----

// The taps in the padding are skipped, so each other tap adds its difference from the zero point.
// CHECK-LABEL: func private @conv
// CHECK:         %[[CENTRED:.+]] = arith.subi {{.*}} : vector<{{[0-9]+}}xi32>
// CHECK-NEXT:    arith.muli %[[CENTRED]]
func.func @main(%x: tensor<1x40x32xui8>, %w: tensor<3x1x32xi8>, %zero: tensor<ui8>) -> tensor<1x40x32xi32> {
  %y = df.conv %x, %w pad %zero <size [3] stride [1] dilation [8] low [8] high [8]> groups 32
      : (tensor<1x40x32xui8>, tensor<3x1x32xi8> pad tensor<ui8>) -> tensor<1x40x32xi32>
  return %y : tensor<1x40x32xi32>
}
