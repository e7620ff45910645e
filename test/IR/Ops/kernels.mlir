// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

func.func private @copy(tensor<4xf32>) -> tensor<4xf32>

func.func @round_trip(%x: tensor<4xf32>) {
  // CHECK: df.fused(%{{.+}}) into [#df.place<slot 0 at 64>]
  %a = df.fused(%x) into [#df.place<slot 0 at 64>] : (tensor<4xf32>) -> tensor<4xf32> {
  ^bb0(%inside: tensor<4xf32>):
    df.yield %inside : tensor<4xf32>
  }
  // CHECK: df.launch @copy(%{{.+}}) into [#df.place<output 0 at 0>] {checks = [], nodes = "a, b"}
  %b = df.launch @copy(%x) into [#df.place<output 0 at 0>] {checks = [], nodes = "a, b"}
      : (tensor<4xf32>) -> tensor<4xf32>
  return
}
