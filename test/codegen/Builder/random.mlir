// RUN: dropforge-opt %s %{generate} | FileCheck %s

// Eight Philox blocks decide 64 elements, and no mask is stored.
// CHECK-LABEL: func private @dropout
// CHECK-NOT:     memref<?xi8>
// CHECK:         vector.bitcast %{{.*}} : vector<16xi64> to vector<64xi16>
// CHECK:         vector.store %{{.*}} vector<64xf32>
func.func @main(%x: tensor<1024xf32>, %key: !df.key) -> tensor<1024xf32> {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %y, %mask = df.dropout %x, %ratio, %key site 0 : tensor<1024xf32>
  return %y : tensor<1024xf32>
}
