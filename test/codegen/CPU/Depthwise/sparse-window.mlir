// RUN: dropforge-opt %s %{generate} | FileCheck %s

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
