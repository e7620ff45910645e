// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @sort(%x: tensor<4xf32>) {
  // expected-error @below {{must give at most 4 indices, as i64}}
  %y = df.sort %x : tensor<4xf32> -> tensor<5xi64>
  return
}
