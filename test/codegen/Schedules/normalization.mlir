// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// Each exponential is computed once, and waits in the result for the last pass.
// CHECK-LABEL: func private @softmax
// CHECK:         %[[EXP:.+]] = math.exp %{{.*}} : vector<16xf32>
// CHECK-NEXT:    vector.store %[[EXP]], %arg3
// CHECK-NOT:     math.exp
// CHECK:         vector.load %arg3
// CHECK-NOT:     math.exp
func.func @main(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %y = df.softmax %x : tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}

// -----

// The prologue runs only in the first of three passes, and a short row stays in float32.
// CHECK-LABEL:   func private @layer_norm_tanh
// CHECK-NOT:       xf64>
// CHECK:           %[[X:.+]] = math.tanh
// CHECK-NEXT:      vector.store %[[X]], %arg3
// CHECK-NOT:       {{math.tanh|xf64>}}
// CHECK:           math.sqrt %{{.*}} : vector<1xf32>
// CHECK-NOT:       {{math.tanh|xf64>}}
func.func @main(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %t = df.unary tanh %x : tensor<3x64xf32>
  %y = df.layer_norm %t epsilon 1.0e-5 : tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}

// -----

// A long row is added up in blocks of float32, whose sums are added in float64.
// CHECK-LABEL: func private @layer_norm
// CHECK:         arith.addf %{{.*}} : vector<16xf32>
// CHECK:         arith.extf %{{.*}} : vector<1xf32> to vector<1xf64>
// CHECK-NEXT:    arith.addf %{{.*}} : vector<1xf64>
func.func @main(%x: tensor<3x8192xf32>) -> tensor<3x8192xf32> {
  %y = df.layer_norm %x epsilon 1.0e-5 : tensor<3x8192xf32>
  return %y : tensor<3x8192xf32>
}
