// RUN: dropforge-opt %s %{generate} | FileCheck %s

// The heap is the result's row, so there is no other buffer. Three loops sift an entry down: one
// makes the heap, one takes in elements 5 to 63, and one sorts the heap.
// CHECK-LABEL: func private @sort
// CHECK-NOT:     memref.alloca
// CHECK:         scf.while
// CHECK:         scf.for %{{.*}} = %c5 to %c64
// CHECK:           scf.if
// CHECK:             scf.while
// CHECK:         scf.for %{{.*}} = %c1 to %c5
// CHECK:           scf.while
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x5xi64> {
  %y = df.sort descending %x : tensor<8x64xf32> -> tensor<8x5xi64>
  return %y : tensor<8x5xi64>
}
