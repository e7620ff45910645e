// RUN: dropforge-opt %s %{generate} | FileCheck %s

// One loop reads each element once, and carries the minimum, the maximum and a flag for NaN.
// CHECK-LABEL: func private @extremes
// CHECK:         %[[FOUND:.+]]:3 = scf.for
// CHECK:           vector.load
// CHECK-NOT:       vector.load
// CHECK:         vector.reduction <minnumf>, %[[FOUND]]#0
// CHECK:         vector.reduction <maxnumf>, %[[FOUND]]#1
func.func @main(%x: tensor<3x256xf32>) -> tensor<2x3xf32> {
  %y = df.extremes %x : tensor<3x256xf32> -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
