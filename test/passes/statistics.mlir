// RUN: dropforge-opt %s --df-inference-pipeline --df-outline-kernels --df-generate-kernels \
// RUN:   --mlir-pass-statistics -o /dev/null 2>&1 | FileCheck %s
// RUN: dropforge-opt %s --df-inference-pipeline 2>&1 | FileCheck %s --check-prefix=SILENT --implicit-check-not=df-fuse

// The counts are totals over both functions, which run on different threads.
// CHECK:      df-eliminate-dropout
// CHECK-NEXT:   1 eliminated Inactive dropouts removed
// CHECK-NEXT:   0 kept
// CHECK:      df-fold-constants
// CHECK-NEXT:   1 folded
// CHECK:      df-prepack
// CHECK-NEXT:   1 prepacked
// CHECK-NEXT:   0 tied-tables
// CHECK-NEXT:   1 packed-in-each-run
// CHECK:      df-fuse
// CHECK-NEXT:   3 kernels
// CHECK-NEXT:   1 fused
// CHECK:      df-plan-memory
// CHECK-NEXT:   1 buffers
// CHECK:      df-outline-kernels
// CHECK-NEXT:   3 launches
// CHECK:      df-generate-kernels
// CHECK-NEXT:   3 kernels
// SILENT: func @other

!x = tensor<2x2xf32>
module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%x: !x, %key: !df.key) -> !x {
    %c = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : !x
    %w = df.unary neg %c : !x
    %ratio = df.constant dense<0.5> : tensor<f32>
    %p = df.matmul %x, %w : (!x, !x) -> !x
    %d, %mask = df.dropout %p, %ratio, %key site 0 : !x
    %y = df.unary relu %d : !x
    return %y : !x
  }
  func.func @other(%x: !x) -> !x {
    %y = df.matmul %x, %x : (!x, !x) -> !x
    return %y : !x
  }
}
