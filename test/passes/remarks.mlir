// RUN: dropforge-opt %s --df-training-pipeline -o /dev/null 2>&1 | FileCheck %s --implicit-check-not=remark:
// RUN: sed 's/, df.remarks//' %s | dropforge-opt --df-training-pipeline 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SILENT --implicit-check-not=remark:

// A remark says which copy of the model it is about. It appears once, although constant folding
// runs several times, and the optimizer's functions get none.
// CHECK-DAG: remark: {{.*}}"table"{{.*}} in evaluation, the constant float32 [2, 2] (16 bytes) is not folded
// CHECK-DAG: remark: {{.*}}"fc"{{.*}} in training, the operand float32 [2, 2] (16 bytes) is not prepacked, but packed in each run: training changes 'w'
// SILENT: func @update

!x = tensor<2x2xf32>
module attributes {df.mode = #df.mode<training>, df.remarks} {
  df.training output of 0 optimizer sgd stated_reduction mean
  df.variable parameter "w" = dense<1.0> : !x
  func.func @main() -> !x {
    %c = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !x
    %y = df.softmax %c : !x loc("table"("Softmax"))
    return %y : !x
  }
  func.func @forward(%x: !x) -> tensor<1x1xf32> {
    %w = df.read <value "w"> : !x
    %y = df.matmul %x, %w : (!x, !x) -> !x loc("fc"("MatMul"))
    %loss = df.reduce mean %y axes [0, 1] : !x -> tensor<1x1xf32> loc("fc"("MatMul"))
    return %loss : tensor<1x1xf32>
  }
}
