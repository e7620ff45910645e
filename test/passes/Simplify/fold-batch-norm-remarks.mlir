// RUN: dropforge-opt %s --df-fold-batch-norm --verify-diagnostics -o /dev/null

!x = tensor<2x2xf32>
!v = tensor<2xf32>

module attributes {df.remarks} {
  func.func @main(%x: !x, %scale: !v) -> !x {
    %w = df.constant dense<1.0> : !x
    %v = df.constant dense<3.0> : !v
    %first = df.matmul %x, %w : (!x, !x) -> !x
    %folded = df.batch_norm %first, %v, %v, %v, %v epsilon 1.0 : !x, !v

    %relu = df.unary relu %folded : !x
    // expected-remark @below {{the normalisation is not folded into weights, but computed in each run: it does not directly follow a convolution or a matmul}}
    %a = df.batch_norm %relu, %v, %v, %v, %v epsilon 1.0 : !x, !v

    %second = df.matmul %a, %w : (!x, !x) -> !x
    // expected-remark @below {{its scale, bias, mean and variance are not all constants}}
    %b = df.batch_norm %second, %scale, %v, %v, %v epsilon 1.0 : !x, !v

    %third = df.matmul %b, %x : (!x, !x) -> !x
    // expected-remark @below {{the weights of the layer before it are not constants}}
    %c = df.batch_norm %third, %v, %v, %v, %v epsilon 1.0 : !x, !v

    %fourth = df.matmul %c, %w : (!x, !x) -> !x
    // expected-remark @below {{other nodes also read its input, and need it unscaled}}
    %d = df.batch_norm %fourth, %v, %v, %v, %v epsilon 1.0 : !x, !v
    %y = df.binary add %d, %fourth : !x
    return %y : !x
  }
}
