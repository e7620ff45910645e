// RUN: dropforge-opt %s --df-annotate-fusion | FileCheck %s --check-prefixes=CHECK,APART
// RUN: dropforge-opt %s --df-annotate-fusion=fuse-dropout | FileCheck %s --check-prefixes=CHECK,FUSED

!x = tensor<4x4xf32>

func.func @patterns(%x: !x, %p: tensor<f32>, %key: !df.key) {
  // CHECK: df.unary exp {{.*}}df.fusion = #df.fusion<elementwise>
  %0 = df.unary exp %x : !x
  // CHECK: df.broadcast {{.*}}df.fusion = #df.fusion<broadcast>
  %1 = df.broadcast %p : tensor<f32> -> !x
  // CHECK: df.transpose {{.*}}df.fusion = #df.fusion<injective>
  %2 = df.transpose %x [1, 0] : !x -> !x
  // CHECK: df.softmax {{.*}}df.fusion = #df.fusion<reduction>
  %3 = df.softmax %x : !x
  // CHECK: df.matmul {{.*}}df.fusion = #df.fusion<anchor>
  %4 = df.matmul %x, %x : (!x, !x) -> !x
  // APART: df.dropout {{.*}}df.fusion = #df.fusion<opaque>
  // FUSED: df.dropout {{.*}}df.fusion = #df.fusion<elementwise>
  %5:2 = df.dropout %x, %p, %key site 0 : !x
  // An op without the interface gets no pattern.
  // CHECK: df.constant dense<1.000000e+00>
  %6 = df.constant dense<1.0> : !x
  return
}
