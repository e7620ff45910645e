// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// Along the last axis: vectors are added in float64, and then their lanes.
// CHECK-LABEL: func private @reduce
// CHECK:         arith.addf %{{.*}} : vector<16xf64>
// CHECK:         vector.shuffle
// CHECK:         arith.truncf %{{.*}} : vector<1xf64> to vector<1xf32>
// CHECK:         vector.store %{{.*}}, %arg3{{.*}} vector<1xf32>
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x1xf32> {
  %y = df.reduce sum %x axes [1] : tensor<8x64xf32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}

// -----

// Along another axis each lane has its own result, and a maximum needs no wider type.
// CHECK-LABEL: func private @reduce
// CHECK-NOT:     {{vector.shuffle|xf64>}}
// CHECK:         vector.store %{{.*}}, %arg3{{.*}} vector<16xf32>
func.func @main(%x: tensor<8x64xf32>) -> tensor<1x64xf32> {
  %y = df.reduce max %x axes [0] : tensor<8x64xf32> -> tensor<1x64xf32>
  return %y : tensor<1x64xf32>
}
