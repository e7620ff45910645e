// RUN: python3 -c "print('0x' + bytes(n * n %% 61 for n in range(5120)).hex())" > %t.hex
// RUN: awk 'NR == FNR { hex = $0; next } { gsub("WEIGHT", hex); print }' %t.hex %s > %t.mlir
// RUN: dropforge-opt %t.mlir --df-fold-constants --df-share-frozen-weights | FileCheck %s

// The weight is [40, 32], and the forward pass multiplies by its transpose.
// CHECK:      df.frozen "w" {columns = 40 : i64, element = f32, original = tensor<40x32xf32>, sizes = array<i64: 32, 40>, strides = array<i64: 1, 32>, width = 16 : i64}
// CHECK-SAME:   = [[STORED:dense_resource<.+>]] : tensor<3x32x16xf32>
// CHECK:      func @backward
// CHECK:      %[[W:.+]] = df.constant [[STORED]]
// CHECK-NEXT: %[[Y:.+]] = df.matmul %arg0, packed %[[W]] :
// CHECK-NEXT: %[[SAME:.+]] = df.constant [[STORED]]
// CHECK-NEXT: df.matmul %[[Y]], packed %[[SAME]] transposed :
// CHECK-NEXT: df.constant [[STORED]]
// CHECK-NOT:  df.constant
// CHECK:      df.gather
df.training mse of 0 optimizer sgd
df.frozen "w" = dense<"WEIGHT"> : tensor<40x32xf32>
func.func @backward(%x: tensor<4x32xf32>, %ids: tensor<4xi64>) -> (tensor<4x32xf32>, tensor<4x32xf32>) {
  %w = df.constant dense<"WEIGHT"> : tensor<40x32xf32>
  %t = df.transpose %w [1, 0] : tensor<40x32xf32> -> tensor<32x40xf32>
  %p = df.pack %t : tensor<32x40xf32> -> tensor<3x32x16xf32>
  %y = df.matmul %x, packed %p : (tensor<4x32xf32>, tensor<3x32x16xf32>) -> tensor<4x40xf32>
  %q = df.pack %w : tensor<40x32xf32> -> tensor<2x40x16xf32>
  %dx = df.matmul %y, packed %q : (tensor<4x40xf32>, tensor<2x40x16xf32>) -> tensor<4x32xf32>
  %rows = df.gather %w[%ids] axis 0 : (tensor<40x32xf32>, tensor<4xi64>) -> tensor<4x32xf32>
  return %dx, %rows : tensor<4x32xf32>, tensor<4x32xf32>
}
