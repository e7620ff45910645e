// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// The input transform of F(2 x 2, 3 x 3). Each row of the matrix has two entries that are not zero,
// so each pass has four multiplications and four multiply-adds. The padding reads zeros.
// CHECK-LABEL:   func private @winograd_input
// CHECK:           %[[HALF:.+]] = memref.alloca() {{.*}} : memref<256xf32>
// CHECK-COUNT-4:   arith.select %{{.*}}, %arg2, %{{.*}} : memref<?xf32>
// CHECK-COUNT-4:   vector.fma
// CHECK-NOT:       vector.fma
// CHECK-COUNT-4:   vector.store %{{.*}}, %[[HALF]]
// CHECK-COUNT-4:   vector.fma
// CHECK-NOT:       vector.fma
// CHECK-COUNT-4:   vector.store %{{.*}}, %arg3
func.func @main(%x: tensor<1x8x8x16xf32>) -> tensor<1x4x4x16x16xf32> {
  %v = df.winograd_input %x
      by dense<[[1., 0., -1., 0.], [0., 1., 1., 0.], [0., -1., 1., 0.], [0., 1., 0., -1.]]> : tensor<4x4xf64>
      stride 2 low [1, 1] : tensor<1x8x8x16xf32> -> tensor<1x4x4x16x16xf32>
  return %v : tensor<1x4x4x16x16xf32>
}

// -----

// The output transform adds up the products' magnitudes, and tests each pixel against a bound. Only
// the slow path reads the image and the filter, to repair a pixel.
// CHECK-LABEL: func private @winograd_output
// CHECK:         memref.prefetch %arg2
// CHECK:         math.absf
// CHECK:         %[[PASSES:.+]] = scf.for {{.*}} -> (i1)
// CHECK:         scf.if %[[PASSES]] {
// CHECK-NOT:       {{%arg3\b|%arg4\b}}
// CHECK:           vector.store %{{.*}}, %arg5
// CHECK:         } else {
// CHECK:           arith.select %{{.*}}, %arg3, %{{.*}} : memref<?xf32>
// CHECK:           vector.load %arg4
// CHECK:           vector.store %{{.*}}, %arg5
!products = tensor<1x4x4x16x16xf32>
!image = tensor<1x8x8x16xf32>
func.func @main(%m: !products, %x: !image, %w: tensor<9x1x16x16xf32>) -> !image {
  %y = df.winograd_output %m by dense<[[1., 1., 1., 0.], [0., 1., -1., -1.]]> : tensor<2x4xf64>
      or %x, %w low [1, 1] : (!products, !image, tensor<9x1x16x16xf32>) -> !image
  return %y : !image
}

// -----

// A filter gradient's repair is a sum over the whole batch, and so in float64.
// CHECK-LABEL: func private @winograd_output
// CHECK:         memref.alloca() {{.*}} : memref<16xf64>
// CHECK:         vector.fma {{.*}} : vector<8xf64>
!products = tensor<16x1x1x16x16xf32>
!image = tensor<1x8x8x16xf32>
func.func @main(%m: !products, %x: !image, %dy: !image) -> tensor<16x3x3x16xf32> {
  %dw = df.winograd_output %m
      by dense<[[1., 0.5, 0.5, 0.], [0., 0.5, -0.5, 0.], [0., 0.5, 0.5, 1.]]> : tensor<3x4xf64>
      or filter_gradient %x, %dy low [1, 1] : (!products, !image, !image) -> tensor<16x3x3x16xf32>
  return %dw : tensor<16x3x3x16xf32>
}
