// RUN: dropforge-opt %s --df-prepack --verify-diagnostics -o /dev/null

!w = tensor<2x2xf32>
!packed = tensor<1x2x8xf32>

module attributes {df.remarks} {
  func.func @main(%input: !w {df.name = "x"},
                  %optional: !w {df.name = "w", df.default = dense<1.0> : !w})
      -> (!packed, !packed, !packed, !packed, !packed) {
    %constant = df.constant dense<1.0> : !w
    %0 = df.pack %constant : !w -> !packed

    // expected-remark @below {{the operand float32 [2, 2] (16 bytes) is not prepacked, but packed in each run: 'x' is an input of the model}}
    %1 = df.pack %input : !w -> !packed

    %transposed = df.transpose %optional [1, 0] : !w -> !w
    // expected-remark @below {{'w' is both an initializer and an input of the model, so a run may replace it}}
    %2 = df.pack %transposed : !w -> !packed

    %trained = df.read <value "fc.weight"> : !w
    // expected-remark @below {{training changes 'fc.weight'}}
    %3 = df.pack %trained : !w -> !packed

    %keys = df.unary exp %input : !w loc("keys"("Exp"))
    // expected-remark @below {{node 'keys' (Exp) computes it at run time}}
    %4 = df.pack %keys : !w -> !packed
    return %0, %1, %2, %3, %4 : !packed, !packed, !packed, !packed, !packed
  }
}
