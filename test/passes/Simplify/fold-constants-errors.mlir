// RUN: dropforge-opt %s --df-fold-constants --split-input-file --verify-diagnostics

func.func @zero_divisor(%x: tensor<2xi64>) -> tensor<2xi64> {
  %k = df.constant dense<[3, 0]> : tensor<2xi64>
  // expected-error @below {{an integer division by zero}}
  %y = df.binary div %x, %k : tensor<2xi64>
  return %y : tensor<2xi64>
}

// -----

func.func @failed_check() -> tensor<2xi64> {
  %k = df.constant dense<[3, 9]> : tensor<2xi64>
  %holds = df.constant dense<[true, false]> : tensor<2xi1>
  // expected-error @below {{label 9 is no class}}
  %y = df.check %k, %holds, "label {} is no class" : tensor<2xi64>
  return %y : tensor<2xi64>
}

// -----

func.func private @a_step_may_never_run(%x: tensor<2xi64>) -> tensor<2xi64> {
  %k = df.constant dense<[3, 0]> : tensor<2xi64>
  %y = df.binary div %x, %k : tensor<2xi64>
  return %y : tensor<2xi64>
}

// -----

func.func @index_out_of_range(%table: tensor<3xf32>) -> tensor<2xf32> {
  %k = df.constant dense<[-3, 3]> : tensor<2xi64>
  // expected-error @below {{index 3 is outside an axis of size 3}}
  %y = df.gather %table[%k] axis 0 : (tensor<3xf32>, tensor<2xi64>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
