// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// Joining attention's heads divides each index by 32, and still loads whole vectors.
// CHECK-LABEL: func private @transpose_neg
// CHECK-NOT:     vector.from_elements
// CHECK:         vector.load %arg2
// CHECK-NOT:     vector.from_elements
// CHECK:         return
func.func @main(%x: tensor<4x10x32xf32>) -> tensor<10x128xf32> {
  %t = df.transpose %x [1, 0, 2] : tensor<4x10x32xf32> -> tensor<10x4x32xf32>
  %r = df.reshape %t : tensor<10x4x32xf32> -> tensor<10x128xf32>
  %y = df.unary neg %r : tensor<10x128xf32>
  return %y : tensor<10x128xf32>
}

// -----

// A long stride has to load each lane on its own.
// CHECK-LABEL:   func private @slice
// CHECK-COUNT-8:   memref.load %arg2
// CHECK-NEXT:      vector.from_elements
func.func @main(%x: tensor<256xf32>) -> tensor<16xf32> {
  %y = df.slice %x from [0] step [16] : tensor<256xf32> -> tensor<16xf32>
  return %y : tensor<16xf32>
}

// -----

// A lookup in an embedding table records a bad index in the fault record, or else loads contiguously.
// CHECK-LABEL: func private @gather
// CHECK:         scf.if
// CHECK:           vector.store %{{.*}}, %arg1[{{.*}} vector<2xi64>
// CHECK:         } else {
// CHECK:           vector.load %arg2
func.func @main(%table: tensor<100x64xf32>, %ids: tensor<4xi64>) -> tensor<4x64xf32> {
  %y = df.gather %table[%ids] axis 0 : (tensor<100x64xf32>, tensor<4xi64>) -> tensor<4x64xf32>
  return %y : tensor<4x64xf32>
}
