// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @scatter(%rows: tensor<8x4xf32>, %ids: tensor<7xi64>, %base: tensor<9x4xf32>) {
  // expected-error @below {{updates must have shape [7, 4], but has [8, 4]}}
  %table = df.scatter add %rows into %base[%ids] axis 0
      : (tensor<8x4xf32>, tensor<9x4xf32>, tensor<7xi64>) -> tensor<9x4xf32>
  return
}
