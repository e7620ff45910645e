// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A pack takes eight rows at a time across all four micro-panels, and copies 16 columns at once.
// CHECK-LABEL: func private @pack
// CHECK:         scf.for %{{.*}} = %c0 to %c4
// CHECK:           scf.for
// CHECK:             vector.load %arg2{{.*}} vector<16xf32>
func.func @main(%w: tensor<64x64xf32>) -> tensor<4x64x16xf32> {
  %p = df.pack %w : tensor<64x64xf32> -> tensor<4x64x16xf32>
  return %p : tensor<4x64x16xf32>
}

// -----

// The rows of a transpose are not contiguous, so its pack goes in the result's order.
// CHECK-LABEL: func private @transpose_pack
// CHECK:         vector.from_elements {{.*}} : vector<8xf32>
func.func @main(%w: tensor<64x64xf32>) -> tensor<4x64x16xf32> {
  %t = df.transpose %w [1, 0] : tensor<64x64xf32> -> tensor<64x64xf32>
  %p = df.pack %t : tensor<64x64xf32> -> tensor<4x64x16xf32>
  return %p : tensor<4x64x16xf32>
}
