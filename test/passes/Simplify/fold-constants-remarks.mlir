// RUN: dropforge-opt %s --df-fold-constants --verify-diagnostics -o /dev/null
// RUN: dropforge-opt %s --df-fold-constants=explain=false 2>&1 | FileCheck %s --implicit-check-not=remark:

!w = tensor<2x2xf32>

// CHECK: func @main
module attributes {df.remarks} {
  func.func @main(%x: !w) -> (tensor<2000000xi64>, !w) {
    // expected-remark @below {{the constant int64 [2000000] (15.3 MiB) is not folded, but computed in each run: its result would take 2000000 elements in the module, where its operands take 0, and folding may add at most 1048576}}
    %huge = df.iota axis 0 : tensor<2000000xi64>
    %w = df.constant dense<1.0> : !w
    %folded = df.unary neg %w : !w
    // expected-remark @below {{the compiler leaves this arithmetic to a kernel}}
    %square = df.matmul %folded, %w : (!w, !w) -> !w
    %y = df.binary add %x, %square : !w
    return %huge, %y : tensor<2000000xi64>, !w
  }
}
