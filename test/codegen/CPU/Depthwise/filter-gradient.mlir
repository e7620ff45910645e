// RUN: dropforge-opt %s %{generate} | FileCheck %s

// There is a task for each of 2 shares and 2 blocks of 32 channels. It has a sum for each of 9 taps.
// CHECK-LABEL: func private @filter_gradient
// CHECK-SAME:    df.tasks = #df.dims<4>
// CHECK:         %[[SUMS:.+]] = memref.alloca() {{.*}} : memref<288xf32>
// CHECK:         %[[LINE:.+]] = scf.for {{.*}} -> (vector<32xf32>)
// CHECK:           vector.fma
// CHECK:         %[[SUM:.+]] = arith.addf %[[LINE]],
// CHECK-NEXT:    vector.store %[[SUM]], %[[SUMS]]
!image = tensor<2x14x14x64xf32>
func.func @main(%x: !image, %dy: !image) -> tensor<2x3x3x1x64xf32> {
  %dw = df.filter_gradient %x, %dy <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]>
      groups 64 : (!image, !image) -> tensor<2x3x3x1x64xf32>
  return %dw : tensor<2x3x3x1x64xf32>
}
