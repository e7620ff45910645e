// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<f32>) {
  // expected-error @below {{needs a rank of at least 1, but an operand has 0}}
  %y = df.softmax %x : tensor<f32>
  return
}
