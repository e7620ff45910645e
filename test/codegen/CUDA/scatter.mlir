// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// A warp copies its part of the base, waits for that, and finds its updates with a ballot.
// CHECK-LABEL: func private @scatter
// CHECK-SAME:    df.tasks = #df.dims<1049>
// CHECK:         vector.store %{{.*}}, %arg5
// CHECK:         nvvm.bar.warp.sync
// CHECK:         nvvm.vote.sync ballot
// CHECK-NOT:     atomic
func.func @main(%values: tensor<20xf32>, %base: tensor<524288xf32>, %ids: tensor<20xi64>) -> tensor<524288xf32> {
  %y = df.scatter add %values into %base[%ids] axis 0
      : (tensor<20xf32>, tensor<524288xf32>, tensor<20xi64>) -> tensor<524288xf32>
  return %y : tensor<524288xf32>
}
