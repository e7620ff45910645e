// RUN: dropforge-opt %s --df-simplify-gathers | FileCheck %s

// CHECK-LABEL: func @repeats
// CHECK:       df.broadcast {{.*}} -> tensor<3x2x5xf32>
// CHECK-NOT:   df.gather
func.func @repeats(%x: tensor<3x5xf32>) -> tensor<6x5xf32> {
  %at = df.constant dense<[0, 0, 1, 1, 2, 2]> : tensor<6xi64>
  %y = df.gather %x[%at] axis 0 : (tensor<3x5xf32>, tensor<6xi64>) -> tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}

// CHECK-LABEL: func @reflection
// CHECK:       df.concat
// CHECK-NOT:   df.gather
func.func @reflection(%x: tensor<3x5xf32>) -> tensor<3x9xf32> {
  %at = df.constant dense<[2, 1, 0, 1, 2, 3, 4, 3, 2]> : tensor<9xi64>
  %y = df.gather %x[%at] axis 1 : (tensor<3x5xf32>, tensor<9xi64>) -> tensor<3x9xf32>
  return %y : tensor<3x9xf32>
}

// The gather stays, to report its index when it runs.
// CHECK-LABEL: func @out_of_range
// CHECK:       df.gather
func.func @out_of_range(%x: tensor<3x5xf32>) -> tensor<3x2xf32> {
  %at = df.constant dense<[4, 5]> : tensor<2xi64>
  %y = df.gather %x[%at] axis 1 : (tensor<3x5xf32>, tensor<2xi64>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
