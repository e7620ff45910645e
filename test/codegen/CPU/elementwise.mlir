// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A pack takes eight rows at a time across all four micro-panels, and copies 16 columns at once.
// CHECK-LABEL: func private @pack
// CHECK:         scf.for %{{.*}} = %c0 to %c4
// CHECK:           scf.for
// CHECK:             vector.load %arg2{{.*}} vector<16xf32>
func.func @main(%w: tensor<64x64xf32>) -> tensor<4x64x16xf32> {
  %p = df.pack %w : tensor<64x64xf32> -> tensor<4x64x16xf32>
  return %p : tensor<4x64x16xf32>
}

// -----

// The rows of a transpose are not contiguous, so its pack transposes squares in registers.
// CHECK-LABEL: func private @transpose_pack
// CHECK-NOT:     vector.from_elements
// CHECK:         vector.shuffle {{.*}} [0, 2, 4, 6, 8, 10, 12, 14]
// CHECK-NOT:     vector.from_elements
// CHECK:         return
func.func @main(%w: tensor<64x64xf32>) -> tensor<4x64x16xf32> {
  %t = df.transpose %w [1, 0] : tensor<64x64xf32> -> tensor<64x64xf32>
  %p = df.pack %t : tensor<64x64xf32> -> tensor<4x64x16xf32>
  return %p : tensor<4x64x16xf32>
}

// -----

// A pack with a depth interleaves four rows of the matrix, and stores them at once.
// CHECK-LABEL: func private @pack
// CHECK:         %[[ROW:.+]] = vector.shuffle {{.*}} [0, 8, 16, 24, 1, 9, 17, 25,
// CHECK:         vector.store %[[ROW]], {{.*}} vector<32xi8>
func.func @main(%w: tensor<64x16xi8>) -> tensor<2x16x32xi8> {
  %p = df.pack %w depth 4 : tensor<64x16xi8> -> tensor<2x16x32xi8>
  return %p : tensor<2x16x32xi8>
}

// -----

// Codes that the same kernel dequantises are rounded as floats, and never become integers.
// CHECK-LABEL: func private @round_saturate_cast
// CHECK-NOT:     arith.{{trunci|fptoui|bitcast}}
// CHECK:         vector.store {{.*}}xf32>
func.func @main(%x: tensor<64xf32>, %zero: tensor<64xui8>) -> tensor<64xf32> {
  %codes = df.round_saturate %x, %zero : tensor<64xf32> -> tensor<64xui8>
  %y = df.cast %codes : tensor<64xui8> -> tensor<64xf32>
  return %y : tensor<64xf32>
}

// -----

// Moving three channels last reads a vector of pixels from each plane, and interleaves them.
// CHECK-LABEL:   func private @transpose
// CHECK-COUNT-3:   vector.load %arg2{{.*}} vector<8xf32>
// CHECK:           %[[PIXELS:.+]] = vector.shuffle {{.*}} [0, 8, 16, 1, 9, 17,
// CHECK:           vector.store %[[PIXELS]], {{.*}} vector<24xf32>
func.func @main(%x: tensor<3x32x32xf32>) -> tensor<32x32x3xf32> {
  %y = df.transpose %x [1, 2, 0] : tensor<3x32x32xf32> -> tensor<32x32x3xf32>
  return %y : tensor<32x32x3xf32>
}

// -----

// A kernel of bytes fills its registers.
// CHECK-LABEL: func private @xor
// CHECK:         vector.load %arg2{{.*}} vector<32xi8>
func.func @main(%x: tensor<256xui8>, %z: tensor<256xui8>) -> tensor<256xui8> {
  %y = df.binary xor %x, %z : tensor<256xui8>
  return %y : tensor<256xui8>
}

// -----

// A gather of rows checks its index once for four registers.
// CHECK-LABEL: func private @gather
// CHECK:         vector.load %arg2{{.*}} vector<32xf32>
func.func @main(%x: tensor<9x64xf32>, %at: tensor<5xi64>) -> tensor<5x64xf32> {
  %y = df.gather %x[%at] axis 0 : (tensor<9x64xf32>, tensor<5xi64>) -> tensor<5x64xf32>
  return %y : tensor<5x64xf32>
}
