// RUN: dropforge-opt %s --df-propagate-layout -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=remark:

!last = tensor<2x5x8xf32>
!first = tensor<2x8x5xf32>

module attributes {df.remarks} {
  func.func @main(%x: !last, %other: !first) -> (!last, !first, !first, !first) {
    %0 = df.transpose %x [0, 2, 1] : !last -> !first loc("before"("Conv"))
    %1 = df.unary relu %0 : !first loc("between"("Relu"))
    %cancelled = df.transpose %1 [0, 2, 1] : !first -> !last loc("after"("Conv"))

    // CHECK: remark: {{.*}}"a"{{.*}} a transpose of float32 [2, 5, 8] (320 bytes) to [2, 8, 5] stays: node 'scores' (Softmax) needs that order of axes
    %2 = df.transpose %x [0, 2, 1] : !last -> !first loc("a"("Conv"))
    %scores = df.softmax %2 : !first loc("scores"("Softmax"))

    // CHECK: remark: {{.*}}"b"{{.*}} stays: node 'sum' (Add) has another operand, which would then need a transpose of its own
    %3 = df.transpose %x [0, 2, 1] : !last -> !first loc("b"("Conv"))
    %sum = df.binary add %3, %other : !first loc("sum"("Add"))

    // CHECK: remark: {{.*}}"c"{{.*}} stays: the model's output must have that order of axes
    %output = df.transpose %x [0, 2, 1] : !last -> !first loc("c"("Conv"))
    return %cancelled, %scores, %sum, %output : !last, !first, !first, !first
  }
}
