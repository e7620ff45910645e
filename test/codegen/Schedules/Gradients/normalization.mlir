// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// One pass sums y * dy, and a second stores y * (dy - sum).
// CHECK-LABEL: func private @softmax_gradient
// CHECK:         scf.for {{.*}} -> (vector<16xf32>)
// CHECK:           arith.mulf
// CHECK-NEXT:      arith.addf
// CHECK:         scf.for
// CHECK:           arith.subf
// CHECK-NEXT:      arith.mulf
// CHECK-NEXT:      vector.store %{{.*}}, %arg4
func.func @main(%dy: tensor<3x64xf32>, %y: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %dx = df.softmax_gradient %dy, %y : tensor<3x64xf32>
  return %dx : tensor<3x64xf32>
}

// -----

// Two passes compute the moments again, and two more the means of dy and of y * dy.
// CHECK-LABEL:   func private @layer_norm_gradient
// CHECK-COUNT-2:   scf.for {{.*}} -> (vector<16xf32>)
// CHECK:           math.sqrt
// CHECK-COUNT-2:   scf.for {{.*}} -> (vector<16xf32>)
// CHECK-NOT:       iter_args
// CHECK:           vector.store %{{.*}}, %arg4
func.func @main(%dy: tensor<3x64xf32>, %x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %dx = df.layer_norm_gradient %dy, %x epsilon 1.0e-5 : tensor<3x64xf32>
  return %dx : tensor<3x64xf32>
}
