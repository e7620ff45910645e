// RUN: dropforge-opt %s --split-input-file --df-set-target='triple=x86_64-linux-gnu cpu=haswell' \
// RUN:   --df-pack-operands %{generate} | FileCheck %s

// Many rows of floats dequantise each weight once, onto the stack.
// CHECK-LABEL: func private @block_matmul
// CHECK:         arith.andi {{.*}} : vector<8xi32>
// CHECK:         arith.subf
// CHECK:         arith.mulf
// CHECK:         vector.store
// CHECK:         vector.fma
func.func @main(%x: tensor<8x64xf32>, %w: tensor<64x8xui4>, %scale: tensor<2x8xf32>, %zero: tensor<ui4>)
    -> tensor<8x8xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero block 32
      : (tensor<8x64xf32>, tensor<64x8xui4>, tensor<2x8xf32>, tensor<ui4>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

// One row masks each code where it lies, and leaves the scale and the zero point to the block's end.
// CHECK-LABEL: func private @block_matmul
// CHECK:         memref.prefetch
// CHECK:         arith.andi {{.*}} : vector<8xi32>
// CHECK-NEXT:    arith.sitofp
// CHECK-NOT:     {{arith.subf|arith.mulf|vector.store}}
// CHECK:         vector.fma
func.func @main(%x: tensor<1x64xf32>, %w: tensor<64x8xui4>, %scale: tensor<2x8xf32>, %zero: tensor<ui4>)
    -> tensor<1x8xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero block 32
      : (tensor<1x64xf32>, tensor<64x8xui4>, tensor<2x8xf32>, tensor<ui4>) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}

// -----

// With codes on the left, a block's eight steps stay in 16 bits, and are widened and scaled once.
// One row prefetches both the scales and the weights.
// CHECK-LABEL:   func private @block_matmul
// CHECK:           memref.prefetch {{.*}} : memref<?xf32>
// CHECK:           memref.prefetch {{.*}} : memref<?xi8>
// CHECK-COUNT-8:   pmadd.ub.sw
// CHECK-NOT:       pmadd.ub.sw
// CHECK:           pmadd.wd
// CHECK-NOT:       pmadd
// CHECK:           arith.sitofp
// CHECK:           vector.fma
!each = tensor<1x2xf32>
func.func @main(%x: tensor<1x64xi8>, %w: tensor<64x8xui4>, %scale: tensor<2x8xf32>, %zero: tensor<ui4>,
                %scales: !each, %sums: !each) -> tensor<1x8xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero, %scales, %sums block 32
      : (tensor<1x64xi8>, tensor<64x8xui4>, tensor<2x8xf32>, tensor<ui4>, !each, !each) -> tensor<1x8xf32>
  return %y : tensor<1x8xf32>
}
