// RUN: dropforge-opt %s %{generate} | FileCheck %s

// The lanes run along the inner axis. The running sum is in float64, and each iteration stores it.
// CHECK-LABEL: func private @cumulate
// CHECK:         scf.for {{.*}} to %c5 {{.*}} iter_args(%[[BEFORE:[^ ]+]] = {{.*}} -> (vector<8xf64>)
// CHECK:           %[[SUM:.+]] = arith.addf %[[BEFORE]],
// CHECK:           vector.store %{{.*}}, %arg3{{.*}} vector<8xf32>
// CHECK-NEXT:      scf.yield %[[SUM]]
func.func @main(%x: tensor<5x32xf32>) -> tensor<5x32xf32> {
  %y = df.cumulate sum %x axis 0 : tensor<5x32xf32>
  return %y : tensor<5x32xf32>
}
