// RUN: dropforge-opt %s --df-spread-taps | FileCheck %s

// CHECK-LABEL:   func @one_output
// CHECK:         df.matmul {{.*}} -> tensor<1x100x3xf32>
// CHECK-COUNT-2: df.binary add
// CHECK-NOT:     df.conv
func.func @one_output(%x: tensor<1x100x32xf32>, %w: tensor<3x32x1xf32>) -> tensor<1x100x1xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x100x32xf32>, tensor<3x32x1xf32>) -> tensor<1x100x1xf32>
  return %y : tensor<1x100x1xf32>
}

// CHECK-LABEL: func @whole_vectors
// CHECK-NEXT:  df.conv
func.func @whole_vectors(%x: tensor<1x100x32xf32>, %w: tensor<3x32x16xf32>) -> tensor<1x100x16xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x100x32xf32>, tensor<3x32x16xf32>) -> tensor<1x100x16xf32>
  return %y : tensor<1x100x16xf32>
}
