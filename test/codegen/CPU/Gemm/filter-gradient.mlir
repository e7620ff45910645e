// RUN: dropforge-opt %s %{generate} | FileCheck %s

// The block is all 48 x 16 of the filter, and KC is 128 pixels. The microkernel reads only the
// copies that are packed on the stack.
// CHECK-LABEL:    func private @filter_gradient
// CHECK-DAG:        %[[SUMS:.+]] = memref.alloca() {{.*}} : memref<768xf32>
// CHECK-DAG:        %[[DY:.+]] = memref.alloca() {{.*}} : memref<2048xf32>
// CHECK-DAG:        %[[X:.+]] = memref.alloca() {{.*}} : memref<6144xf32>
// CHECK:            vector.store %{{.*}}, %[[X]][
// CHECK:            vector.store %{{.*}}, %[[DY]][
// CHECK:            memref.prefetch %arg2
// CHECK:            memref.prefetch %arg3
// CHECK:            %{{.*}}:12 = scf.for
// CHECK-NOT:        load %arg
// CHECK:            vector.store %{{.*}}, %[[SUMS]][
// CHECK:            vector.store %{{.*}}, %arg4
func.func @main(%x: tensor<1x512x16xf32>, %dy: tensor<1x512x16xf32>) -> tensor<1x3x16x16xf32> {
  %dw = df.filter_gradient %x, %dy <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x512x16xf32>, tensor<1x512x16xf32>) -> tensor<1x3x16x16xf32>
  return %dw : tensor<1x3x16x16xf32>
}
