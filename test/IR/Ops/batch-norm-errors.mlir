// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x4xf32>, %v: tensor<2xf32>) {
  // expected-error @below {{scale must have shape [4], but has [2]}}
  %y = df.batch_norm %x, %v, %v, %v, %v epsilon 0.1 : tensor<2x4xf32>, tensor<2xf32>
  return
}
