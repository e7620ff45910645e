// RUN: dropforge-opt %s %{generate} | FileCheck %s

// One kernel finds each block's scale, and stores its codes, its scale and its sum.
// CHECK-LABEL: func private @quantize_blocks
// CHECK:         arith.andi
// CHECK:         arith.divf
// CHECK:         vector.store {{.*}} vector<8xi8>
// CHECK-COUNT-2: vector.store {{.*}} vector<1xf32>
// CHECK-NOT:   func private
!blocks = tensor<3x2xf32>
func.func @main(%x: tensor<3x64xf32>) -> (tensor<3x64xi8>, !blocks, !blocks) {
  %q, %scale, %sum = df.quantize_blocks %x block 32 : tensor<3x64xf32> -> tensor<3x64xi8>, !blocks
  return %q, %scale, %sum : tensor<3x64xi8>, !blocks, !blocks
}
