// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @mean(%x: tensor<4xf32>) {
  // expected-error @below {{needs at least one axis, and a kind other than mean}}
  %y = df.partial_reduce mean %x axes [0] : tensor<4xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @top_indices(%x: tensor<4xf32>) {
  // expected-error @below {{must give at most 4 indices, as i64}}
  %y = df.top_indices %x : tensor<4xf32> -> tensor<2xi32>
  return
}

// -----

func.func @merge_runs(%x: tensor<3x4xf32>) {
  // expected-error @below {{must give at most 12 indices, as i64}}
  %y = df.merge_runs %x : tensor<3x4xf32> -> tensor<13xi64>
  return
}
