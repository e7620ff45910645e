// RUN: dropforge-opt %s --split-input-file --df-set-target='triple=x86_64-linux-gnu cpu=haswell' %{generate} | FileCheck %s

// A chain adds two steps in 16 bits, and only then widens them.
// CHECK-LABEL: func private @matmul
// CHECK-NOT:     memref.alloca() {{.*}}xi8>
// CHECK:         pmadd.ub.sw
// CHECK-NOT:     pmadd.wd
// CHECK:         pmadd.ub.sw
// CHECK-NEXT:    arith.addi {{.*}} : vector<16xi16>
// CHECK-NOT:     pmadd.ub.sw
// CHECK:         pmadd.wd
func.func @main(%x: tensor<4x32xui8>, %w: tensor<1x8x32xi8>) -> tensor<4x8xi32> {
  %y = df.matmul %x, packed %w with <u8i8x2, chain = 2> : (tensor<4x32xui8>, tensor<1x8x32xi8>) -> tensor<4x8xi32>
  return %y : tensor<4x8xi32>
}

// -----

// Rows that end within a word are first copied onto the stack, where zeros fill that word.
// CHECK-LABEL: func private @matmul
// CHECK:         %[[ROWS:.+]] = memref.alloca() {{.*}}xi8>
// CHECK:         vector.store %{{.*}}, %[[ROWS]]{{.*}} vector<2xi8>
// CHECK:         vector.load %[[ROWS]]{{.*}} vector<4xi8>
func.func @main(%x: tensor<4x30xui8>, %w: tensor<1x8x32xi8>) -> tensor<4x8xi32> {
  %y = df.matmul %x, packed %w with <u8i8x2> : (tensor<4x30xui8>, tensor<1x8x32xi8>) -> tensor<4x8xi32>
  return %y : tensor<4x8xi32>
}

// -----

// For many rows, each outlier multiplies one value of K of a transposed tile, for all rows at once.
// CHECK-LABEL: func private @matmul
// CHECK:         vector.shuffle
// CHECK:         arith.extui {{.*}} vector<8xi8> to vector<8xi32>
func.func @main(%x: tensor<8x32xui8>, %w: tensor<1x8x32xi8>, %starts: tensor<2xi32>, %list: tensor<3xi32>)
    -> tensor<8x8xi32> {
  %y = df.matmul %x, packed %w outliers %starts, %list with <u8i8x2>
      : (tensor<8x32xui8>, tensor<1x8x32xi8>, tensor<2xi32>, tensor<3xi32>) -> tensor<8x8xi32>
  return %y : tensor<8x8xi32>
}

// -----

// For one row, nothing is transposed.
// CHECK-LABEL: func private @matmul
// CHECK-NOT:     vector.shuffle
// CHECK:         arith.muli {{.*}} : vector<1xi32>
func.func @main(%x: tensor<1x32xui8>, %w: tensor<1x8x32xi8>, %starts: tensor<2xi32>, %list: tensor<3xi32>)
    -> tensor<1x8xi32> {
  %y = df.matmul %x, packed %w outliers %starts, %list with <u8i8x2>
      : (tensor<1x32xui8>, tensor<1x8x32xi8>, tensor<2xi32>, tensor<3xi32>) -> tensor<1x8xi32>
  return %y : tensor<1x8xi32>
}
