// RUN: dropforge-opt %s --mlir-disable-threading --df-annotate-fusion --df-fuse -o /dev/null 2>&1 \
// RUN:   | FileCheck %s --implicit-check-not=remark:

!x = tensor<32x32xf32>

// Ops are visited last to first, and so are the remarks of each function.
module attributes {df.remarks} {
  // CHECK: remark: {{.*}}"relu"{{.*}} not fused with node 'fc2' (MatMul), so float32 [32, 32] (4.0 KiB) goes through memory: that node needs this operand in memory
  func.func @through_a_view(%x: !x) -> tensor<16x16xf32> {
    %p = df.matmul %x, %x : (!x, !x) -> !x loc("fc1"("MatMul"))
    %r = df.unary relu %p : !x loc("relu"("Relu"))
    %v = df.reshape %r : !x -> tensor<16x64xf32> loc("flat"("Reshape"))
    %w = df.constant dense<1.0> : tensor<64x16xf32>
    %y = df.matmul %v, %w : (tensor<16x64xf32>, tensor<64x16xf32>) -> tensor<16x16xf32> loc("fc2"("MatMul"))
    return %y : tensor<16x16xf32>
  }

  // CHECK: remark: {{.*}}"scale"{{.*}} not fused with node 'softmax' (Softmax){{.*}}: this node is cheaper at the end of the matmul
  // CHECK: remark: {{.*}}"left"{{.*}} not fused with node 'scale' (Mul){{.*}}: that node's kernel already has a matmul
  func.func @one_leading_op(%x: !x) -> !x {
    %l = df.matmul %x, %x : (!x, !x) -> !x loc("left"("MatMul"))
    %r = df.matmul %x, %x : (!x, !x) -> !x loc("right"("MatMul"))
    %s = df.binary mul %l, %r : !x loc("scale"("Mul"))
    %y = df.softmax %s : !x loc("softmax"("Softmax"))
    return %y : !x
  }

  // CHECK: remark: {{.*}}"drop"{{.*}} not fused with node 'after' (Neg){{.*}}: a dropout has a kernel of its own
  // CHECK: remark: {{.*}}"before"{{.*}} not fused with node 'drop' (Dropout){{.*}}: a dropout has a kernel of its own
  func.func @dropout(%x: !x, %p: tensor<f32>, %key: !df.key) -> !x {
    %e = df.unary exp %x : !x loc("before"("Exp"))
    %d, %mask = df.dropout %e, %p, %key site 0 : !x loc("drop"("Dropout"))
    %y = df.unary neg %d : !x loc("after"("Neg"))
    return %y : !x
  }

  // CHECK: remark: {{.*}}"twice"{{.*}}: that node's kernel reads it at two different indices
  func.func @two_indices(%x: !x) -> !x {
    %e = df.unary exp %x : !x loc("twice"("Exp"))
    %t = df.transpose %e [1, 0] : !x -> !x loc("flip"("Transpose"))
    %y = df.binary add %e, %t : !x loc("sum"("Add"))
    return %y : !x
  }

  // CHECK: remark: {{.*}}"shared"{{.*}} (Softmax){{.*}}: another kernel reads it too
  func.func @two_kernels(%x: !x) -> (!x, !x) {
    %e = df.unary exp %x : !x loc("shared"("Exp"))
    %a = df.softmax %e : !x loc("a"("Softmax"))
    %b = df.softmax %e : !x loc("b"("Softmax"))
    return %a, %b : !x, !x
  }

  // CHECK: remark: {{.*}}"features"{{.*}} not fused with node 'head' (Softmax){{.*}}: it is also an output
  func.func @also_an_output(%x: !x) -> (!x, !x) {
    %e = df.unary exp %x : !x loc("features"("Exp"))
    %y = df.softmax %e : !x loc("head"("Softmax"))
    return %e, %y : !x, !x
  }

  // CHECK: remark: {{.*}}"gain"{{.*}} not fused with node 'scaled' (Mul){{.*}}: that node broadcasts it
  func.func @broadcast(%x: !x, %v: tensor<32xf32>) -> !x {
    %e = df.unary exp %v : tensor<32xf32> loc("gain"("Exp"))
    %b = df.broadcast %e : tensor<32xf32> -> !x loc("scaled"("Mul"))
    %y = df.binary mul %x, %b : !x loc("scaled"("Mul"))
    return %y : !x
  }

  // CHECK: remark: {{.*}}"keys"{{.*}} not fused with node 'heads' (Transpose){{.*}}: only elementwise ops can follow this node
  func.func @rearranged(%x: !x) -> !x {
    %p = df.matmul %x, %x : (!x, !x) -> !x loc("keys"("MatMul"))
    %y = df.transpose %p [1, 0] : !x -> !x loc("heads"("Transpose"))
    return %y : !x
  }

  // The kernels of one node get no remark.
  func.func @one_node(%x: !x) -> !x {
    %p = df.matmul %x, %x : (!x, !x) -> !x loc("attention"("Attention"))
    %y = df.softmax %p : !x loc("attention"("Attention"))
    return %y : !x
  }
}
