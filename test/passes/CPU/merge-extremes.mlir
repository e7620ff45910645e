// RUN: dropforge-opt %s --df-merge-extremes | FileCheck %s

// CHECK-LABEL: func @rows
// CHECK-NEXT:    %[[ROWS:.+]] = df.reshape %arg0 : {{.*}} -> tensor<3x20xf32>
// CHECK-NEXT:    %[[BOTH:.+]] = df.extremes %[[ROWS]]
// CHECK-NEXT:    %[[FIRST:.+]] = df.slice %[[BOTH]] from [0, 0]
// CHECK-NEXT:    %[[MIN:.+]] = df.reshape %[[FIRST]]
// CHECK-NEXT:    %[[SECOND:.+]] = df.slice %[[BOTH]] from [1, 0]
// CHECK-NEXT:    %[[MAX:.+]] = df.reshape %[[SECOND]]
// CHECK-NEXT:    return %[[MAX]], %[[MIN]]
func.func @rows(%x: tensor<3x4x5xf32>) -> (tensor<3x1x1xf32>, tensor<3x1x1xf32>) {
  %max = df.reduce max %x axes [1, 2] : tensor<3x4x5xf32> -> tensor<3x1x1xf32>
  %min = df.reduce min %x axes [1, 2] : tensor<3x4x5xf32> -> tensor<3x1x1xf32>
  return %max, %min : tensor<3x1x1xf32>, tensor<3x1x1xf32>
}

// CHECK-LABEL: func @columns
// CHECK-NOT:     df.extremes
func.func @columns(%x: tensor<3x4xf32>) -> (tensor<1x4xf32>, tensor<1x4xf32>) {
  %min = df.reduce min %x axes [0] : tensor<3x4xf32> -> tensor<1x4xf32>
  %max = df.reduce max %x axes [0] : tensor<3x4xf32> -> tensor<1x4xf32>
  return %min, %max : tensor<1x4xf32>, tensor<1x4xf32>
}

// CHECK-LABEL: func @different_axes
// CHECK-NOT:     df.extremes
func.func @different_axes(%x: tensor<3x4xf32>) -> (tensor<3x1xf32>, tensor<1x1xf32>) {
  %min = df.reduce min %x axes [1] : tensor<3x4xf32> -> tensor<3x1xf32>
  %max = df.reduce max %x axes [0, 1] : tensor<3x4xf32> -> tensor<1x1xf32>
  return %min, %max : tensor<3x1xf32>, tensor<1x1xf32>
}
