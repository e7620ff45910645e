// RUN: dropforge-opt %s --df-duplicate-moves | FileCheck %s
// RUN: dropforge-opt %s --df-duplicate-moves --df-annotate-fusion --df-fuse | FileCheck %s --check-prefix=FUSED

!x = tensor<3x2x8xf32>
!heads = tensor<2x3x8xf32>

// CHECK-LABEL: func @read_at_two_indices
// CHECK-COUNT-2: df.transpose %arg0
// FUSED-LABEL: func @read_at_two_indices
// FUSED:         df.fused
// FUSED-NOT:     df.fused
func.func @read_at_two_indices(%x: !x) -> !heads {
  %heads = df.transpose %x [1, 0, 2] : !x -> !heads
  %flipped = df.slice %heads from [1, 0, 0] step [-1, 1, 1] : !heads -> !heads
  %y = df.binary add %heads, %flipped : !heads
  return %y : !heads
}

// CHECK-LABEL: func @read_at_one_index
// CHECK:         df.transpose
// CHECK-NOT:     df.transpose
// FUSED-LABEL: func @read_at_one_index
func.func @read_at_one_index(%x: !x) -> !heads {
  %heads = df.transpose %x [1, 0, 2] : !x -> !heads
  %gate = df.unary sigmoid %heads : !heads
  %y = df.binary mul %heads, %gate : !heads
  return %y : !heads
}

// CHECK-LABEL: func @in_memory_anyway
// CHECK:         df.transpose
// CHECK-NOT:     df.transpose
func.func @in_memory_anyway(%x: !x) -> (!heads, !heads) {
  %heads = df.transpose %x [1, 0, 2] : !x -> !heads
  %flipped = df.slice %heads from [1, 0, 0] step [-1, 1, 1] : !heads -> !heads
  return %heads, %flipped : !heads, !heads
}

// CHECK-LABEL: func @across_rows
// CHECK:         df.transpose
// CHECK-NOT:     df.transpose
func.func @across_rows(%x: tensor<3x8x2xf32>) -> !heads {
  %heads = df.transpose %x [2, 0, 1] : tensor<3x8x2xf32> -> !heads
  %flipped = df.slice %heads from [1, 0, 0] step [-1, 1, 1] : !heads -> !heads
  %y = df.binary add %heads, %flipped : !heads
  return %y : !heads
}
