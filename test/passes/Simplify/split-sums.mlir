// RUN: dropforge-opt %s --df-split-sums | FileCheck %s

// CHECK-LABEL: func @reductions
// CHECK:       df.reduce sum %arg0 axes [2] : {{.*}} -> tensor<8x56x1x64xf32>
// CHECK-NEXT:  df.reduce sum {{.*}} axes [0, 1]
// CHECK-NEXT:  df.reduce mean %arg0 axes [1, 2]
// CHECK-NEXT:  df.reshape %arg1 : {{.*}} -> tensor<256x256xf32>
// CHECK-NEXT:  df.reduce max {{.*}} axes [1]
// CHECK-NEXT:  df.reduce max {{.*}} axes [0]
func.func @reductions(%image: tensor<8x56x56x64xf32>, %line: tensor<65536xf32>) {
  %channels = df.reduce sum %image axes [0, 1, 2] : tensor<8x56x56x64xf32> -> tensor<1x1x1x64xf32>
  %parallel = df.reduce mean %image axes [1, 2] : tensor<8x56x56x64xf32> -> tensor<8x1x1x64xf32>
  %highest = df.reduce max %line axes [0] : tensor<65536xf32> -> tensor<1xf32>
  return
}

// CHECK-LABEL: func @filters
// CHECK:       df.filter_gradient {{.*}} -> tensor<8x1x4x4xf32>
// CHECK-NEXT:  df.reduce sum {{.*}} axes [0]
func.func @filters(%x: tensor<8x1024x4xf32>) {
  %dw = df.filter_gradient %x, %x <size [1] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<8x1024x4xf32>, tensor<8x1024x4xf32>) -> tensor<1x1x4x4xf32>
  return
}

// CHECK-LABEL: func @small_sums_stay
// CHECK-NEXT:  df.reduce sum %arg0 axes [0, 1]
// CHECK-NEXT:  df.filter_gradient {{.*}} -> tensor<1x1x4x4xf32>
// CHECK-NEXT:  return
func.func @small_sums_stay(%x: tensor<8x128x4xf32>) {
  %sum = df.reduce sum %x axes [0, 1] : tensor<8x128x4xf32> -> tensor<1x1x4xf32>
  %dw = df.filter_gradient %x, %x <size [1] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<8x128x4xf32>, tensor<8x128x4xf32>) -> tensor<1x1x4x4xf32>
  return
}
