// RUN: dropforge-opt %s %{generate} --verify-diagnostics

func.func @main(%x: tensor<64xf32>) -> tensor<4xi64> {
  // expected-error @below {{'df.top_indices' op has a kernel only on a GPU}}
  %y = df.top_indices %x : tensor<64xf32> -> tensor<4xi64>
  return %y : tensor<4xi64>
}
