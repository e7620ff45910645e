// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 %{generate} --verify-diagnostics

func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  // expected-error @below {{'df.matmul' op has no kernel on a GPU; run --df-call-libraries first}}
  %y = df.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
