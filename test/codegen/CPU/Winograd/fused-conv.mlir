// RUN: dropforge-opt %s %{generate} | FileCheck %s

// A task takes 12 of the 64 tiles. Each of its two buffers has, for each of 16 points, a 12 x 16
// matrix and one more cache line. Nothing but the result is written to memory.
// CHECK-LABEL:   func private @winograd_conv
// CHECK-SAME:      df.tasks = #df.dims<6>
// CHECK-COUNT-2:   memref.alloca() {{.*}} : memref<3328xf32>
// CHECK-NOT:       vector.store %{{.*}}, %arg
// CHECK:           scf.for %{{.*}} = %c0 to %c16
// CHECK:             %{{.*}}:12 = scf.for
// CHECK:               vector.load %arg3
// CHECK:           vector.store %{{.*}}, %arg5
!image = tensor<1x16x16x16xf32>
func.func @main(%x: !image, %u: tensor<16x1x16x16xf32>, %w: tensor<9x1x16x16xf32>) -> !image {
  %y = df.winograd_conv %x, %u
      by dense<[[1., 0., -1., 0.], [0., 1., 1., 0.], [0., -1., 1., 0.], [0., 1., 0., -1.]]> : tensor<4x4xf64>
      and dense<[[1., 1., 1., 0.], [0., 1., -1., -1.]]> : tensor<2x4xf64> or %w low [1, 1]
      : (!image, tensor<16x1x16x16xf32>, tensor<9x1x16x16xf32>) -> !image
  return %y : !image
}
