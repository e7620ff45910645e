// RUN: dropforge-opt %s --df-fuse --df-plan-memory --df-outline-kernels | FileCheck %s
// RUN: not dropforge-opt %s --df-fuse --df-outline-kernels 2>&1 | FileCheck %s --check-prefix=UNPLANNED

// UNPLANNED: has no place in a memory plan; run --df-plan-memory first

// CHECK:      df.launch @exp_0(%arg0) into [#df.place<slot 0 at 0>] {checks = [], nodes = "first"}
// CHECK-NEXT: df.launch @exp_0(%0) into [#df.place<slot 0 at 0>] {checks = [], nodes = "second"}
// CHECK-NEXT: df.launch @gather_1(%1, %arg1)
// CHECK-SAME:   checks = ["node 'pick' (Gather): index {} is outside an axis of size 4"]
// CHECK:      func.func private @exp_0(%arg0: tensor<4xf32>) -> tensor<4xf32>
// CHECK-NOT:  func.func private @exp
// CHECK:      func.func private @gather_1
func.func @main(%x: tensor<4xf32>, %i: tensor<2xi64>) -> tensor<2xf32> {
  %a = df.unary exp %x : tensor<4xf32> loc("first"("Exp"))
  %b = df.unary exp %a : tensor<4xf32> loc("second"("Exp"))
  %y = df.gather %b[%i] axis 0 : (tensor<4xf32>, tensor<2xi64>) -> tensor<2xf32> loc("pick"("Gather"))
  return %y : tensor<2xf32>
}
