// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// A GPU has up to 1024 parts however short the rows are, and a warp waits for its copy of the base.
// CHECK-LABEL: func private @scatter
// CHECK-SAME:    df.tasks = #df.dims<1024>
// CHECK:         vector.store %{{.*}}, %arg5
// CHECK:         nvvm.bar.warp.sync
// CHECK:         memref.load %arg5
func.func @main(%values: tensor<20xf32>, %base: tensor<524288xf32>, %ids: tensor<20xi64>)
    -> tensor<524288xf32> {
  %y = df.scatter add %values into %base[%ids] axis 0
      : (tensor<20xf32>, tensor<524288xf32>, tensor<20xi64>) -> tensor<524288xf32>
  return %y : tensor<524288xf32>
}
