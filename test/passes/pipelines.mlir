// RUN: dropforge-opt %s --df-training-pipeline | FileCheck %s
// The pipeline also accepts its own result.
// RUN: dropforge-opt %s --df-training-pipeline | dropforge-opt --df-training-pipeline | FileCheck %s
// RUN: sed 's/mode<training>/mode<inference>/' %s | dropforge-opt --df-inference-pipeline \
// RUN:   | FileCheck %s --check-prefix=INFERENCE --implicit-check-not=dropout --implicit-check-not=key
// RUN: not dropforge-opt %s --df-inference-pipeline 2>&1 | FileCheck %s --check-prefix=MISMATCH
// RUN: not dropforge-opt %s --df-set-target=gpu=sm_80 --df-training-pipeline 2>&1 | FileCheck %s --check-prefix=GPU
// RUN: not dropforge-opt %s --df-set-target --df-training-pipeline=cuda 2>&1 | FileCheck %s --check-prefix=CPU

// CHECK:          df.matmul %{{.*}}, packed
// CHECK:          df.yield
// CHECK:          df.dropout {{.*}} site 7 axes [0] cudnn_off {df.fusion = #df.fusion<opaque>}
// CHECK-NEXT:     df.yield
// INFERENCE:      df.matmul %{{.*}}, packed
// INFERENCE-NEXT: df.unary relu
// MISMATCH: the module's mode is training; use --df-training-pipeline
// GPU: the module's target is a GPU, so the pipeline needs the option 'cuda'
// CPU: the module's target is a CPU, so the pipeline cannot take the option 'cuda'

!x = tensor<?x2xf32, #df.dims<batch, 2>>
module attributes {df.mode = #df.mode<training>} {
  func.func @main(%x: !x, %key: !df.key) -> !x {
    %w = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
    %ratio = df.constant dense<0.5> : tensor<f32>
    %p = df.matmul %x, %w : (!x, tensor<2x2xf32>) -> !x
    %d, %mask = df.dropout %p, %ratio, %key site 7 axes [0] cudnn_off : !x
    %y = df.unary relu %d : !x
    return %y : !x
  }
}
