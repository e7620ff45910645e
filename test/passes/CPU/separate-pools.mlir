// RUN: dropforge-opt %s --df-separate-pools | FileCheck %s

// CHECK-LABEL: func @large
// CHECK:       df.pool max {{.*}} <size [5, 1] stride [1, 1] dilation [1, 1] low [2, 0] high [2, 0]>
// CHECK:       df.pool max {{.*}} <size [1, 5] stride [1, 1] dilation [1, 1] low [0, 2] high [0, 2]>
func.func @large(%x: tensor<1x20x20x8xf32>) -> tensor<1x20x20x8xf32> {
  %y = df.pool max %x <size [5, 5] stride [1, 1] dilation [1, 1] low [2, 2] high [2, 2]>
      : tensor<1x20x20x8xf32> -> tensor<1x20x20x8xf32>
  return %y : tensor<1x20x20x8xf32>
}

// Windows that do not overlap read each pixel once as they are.
// CHECK-LABEL: func @disjoint
// CHECK-NEXT:  df.pool mean {{.*}} <size [5, 5]
func.func @disjoint(%x: tensor<1x20x20x8xf32>) -> tensor<1x4x4x8xf32> {
  %y = df.pool mean %x <size [5, 5] stride [5, 5] dilation [1, 1] low [0, 0] high [0, 0]>
      : tensor<1x20x20x8xf32> -> tensor<1x4x4x8xf32>
  return %y : tensor<1x4x4x8xf32>
}
