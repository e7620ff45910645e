// RUN: not dropforge-opt %s --df-lower-host 2>&1 | FileCheck %s --check-prefix=UNPLANNED
// RUN: not dropforge-opt %s --df-fuse --df-plan-memory --df-lower-host 2>&1 | FileCheck %s --check-prefix=FUSED
// RUN: not dropforge-opt %s --df-fuse --df-plan-memory --df-outline-kernels --df-lower-host 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OUTLINED

// UNPLANNED: the memory is not planned; run --df-plan-memory first
// FUSED:     'df.fused' op is not a launch of a generated kernel
// OUTLINED:  'df.launch' op is not a launch of a generated kernel
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = df.unary exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
