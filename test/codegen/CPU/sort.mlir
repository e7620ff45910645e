// RUN: dropforge-opt %s %{generate} | FileCheck %s

// Two loops sift an entry down: one makes the heap, and one takes in later elements, if a vector of
// their keys has a candidate. The quicksort's partition has no branch.
// CHECK-LABEL: func private @sort
// CHECK:         scf.while
// CHECK:         vector.reduction <or>
// CHECK:         scf.while
// CHECK:         scf.while
// CHECK:           scf.for
// CHECK-NOT:         scf.if
// CHECK:             scf.yield
func.func @main(%x: tensor<8x64xf32>) -> tensor<8x5xi64> {
  %y = df.sort descending %x : tensor<8x64xf32> -> tensor<8x5xi64>
  return %y : tensor<8x5xi64>
}
