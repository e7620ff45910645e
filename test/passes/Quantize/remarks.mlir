// RUN: dropforge-opt %s --df-fuse-quantization --df-expand-quantization --verify-diagnostics -o /dev/null

!x = tensor<4x4xf32>
!codes = tensor<4x4xi8>

module attributes {df.remarks} {
  func.func @weights(%x: !x, %unknown: !codes, %scale: tensor<f32>, %rows: tensor<4x1xf32>) -> (!x, !x, !x) {
    %zero = df.constant dense<0> : tensor<i8>
    %codes = df.constant dense<3> : !codes
    %u = df.dequantize %unknown, %scale, %zero : (!codes, tensor<f32>, tensor<i8>) -> !x
    // expected-remark @below {{its right operand is multiplied as floats: it is not a constant}}
    %a = df.matmul %x, %u : (!x, !x) -> !x
    %v = df.dequantize %codes, %rows, %zero : (!codes, tensor<4x1xf32>, tensor<i8>) -> !x
    // expected-remark @below {{no kernel reads codes of its type, or with scales along those axes}}
    %b = df.matmul %x, %v : (!x, !x) -> !x
    %w = df.dequantize %codes, %scale, %zero : (!codes, tensor<f32>, tensor<i8>) -> !x
    %fused = df.matmul %x, %w : (!x, !x) -> !x
    return %a, %b, %fused : !x, !x, !x
  }

  func.func @batches(%x: tensor<2x4x4xf32>, %scale: tensor<f32>, %zero: tensor<i8>) -> tensor<2x4x4xf32> {
    %codes = df.constant dense<3> : tensor<2x4x4xi8>
    %w = df.dequantize %codes, %scale, %zero : (tensor<2x4x4xi8>, tensor<f32>, tensor<i8>) -> tensor<2x4x4xf32>
    // expected-remark @below {{it is of float64, is empty, or differs from batch to batch}}
    %y = df.matmul %x, %w : (tensor<2x4x4xf32>, tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
    return %y : tensor<2x4x4xf32>
  }

  func.func @deep(%x: tensor<1x65537xui8>, %w: tensor<65537x1xi8>) -> tensor<1x1xi32> {
    // expected-remark @below {{the integer kernels need a static reduction depth of at most 65536, but it is 65537}}
    %y = df.matmul %x, %w : (tensor<1x65537xui8>, tensor<65537x1xi8>) -> tensor<1x1xi32>
    return %y : tensor<1x1xi32>
  }
}
