// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// Rows of 64 allow four parts. Each copies its rows of the base, and then goes through all indices.
// CHECK-LABEL: func private @scatter
// CHECK-SAME:    df.tasks = #df.dims<4>
// CHECK:         vector.store %{{.*}}, %arg5
// CHECK:         scf.for %{{.*}} = %c0 to %c20
// CHECK:           scf.if
// CHECK:             vector.load %arg5
// CHECK-NEXT:        arith.addf
// CHECK-NEXT:        vector.store %{{.*}}, %arg5
func.func @main(%rows: tensor<20x64xf32>, %table: tensor<8192x64xf32>, %ids: tensor<20xi64>)
    -> tensor<8192x64xf32> {
  %y = df.scatter add %rows into %table[%ids] axis 0
      : (tensor<20x64xf32>, tensor<8192x64xf32>, tensor<20xi64>) -> tensor<8192x64xf32>
  return %y : tensor<8192x64xf32>
}

// -----

// If an index updates one element, a second task that read all indices would gain nothing.
// CHECK-LABEL: func private @scatter
// CHECK-SAME:    df.tasks = #df.dims<1>
func.func @main(%values: tensor<20xf32>, %base: tensor<524288xf32>, %ids: tensor<20xi64>)
    -> tensor<524288xf32> {
  %y = df.scatter add %values into %base[%ids] axis 0
      : (tensor<20xf32>, tensor<524288xf32>, tensor<20xi64>) -> tensor<524288xf32>
  return %y : tensor<524288xf32>
}
