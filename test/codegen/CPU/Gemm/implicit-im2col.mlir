// RUN: dropforge-opt %s --split-input-file --df-pack-operands %{generate} | FileCheck %s

// Taps in the padding read zeros, so there is no copy of the input and no test in the inner loop.
// CHECK:       memref.global "private" constant @[[ZEROS:.+]] : memref<16xf32> = dense<0.0
// CHECK-LABEL: func private @conv
// CHECK:         memref.get_global @[[ZEROS]]
// CHECK:         arith.select %{{.*}}, %arg2, %{{.*}} : memref<?xf32>
// CHECK:         memref.prefetch
// CHECK-NOT:     arith.cmpi
// CHECK:         scf.yield
func.func @main(%x: tensor<1x12x16xf32>, %w: tensor<3x16x16xf32>) -> tensor<1x12x16xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x12x16xf32>, tensor<3x16x16xf32>) -> tensor<1x12x16xf32>
  return %y : tensor<1x12x16xf32>
}

// -----

// Without padding the three taps are one segment, so one loop takes all 48 values of k, four at a time.
// CHECK-LABEL: func private @conv
// CHECK-NOT:     {{memref.get_global|iter_args}}
// CHECK:         %{{.*}}:12 = scf.for %{{.*}} = %c0 to %c12
// CHECK:         scf.yield
func.func @main(%x: tensor<1x14x16xf32>, %w: tensor<3x16x16xf32>) -> tensor<1x12x16xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<1x14x16xf32>, tensor<3x16x16xf32>) -> tensor<1x12x16xf32>
  return %y : tensor<1x12x16xf32>
}
