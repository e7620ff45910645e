// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=x86-64-v4' --df-pack-operands | FileCheck %s

!w = tensor<8x576xf32>

// Two threads could not share nine micro-panels evenly, if each is a task.
// CHECK-LABEL: func @one_row
// CHECK:         df.pack {{.*}} -> tensor<12x8x48xf32>
func.func @one_row(%x: tensor<1x8xf32>) -> tensor<1x576xf32> {
  %w = df.constant dense<1.0> : !w
  %y = df.matmul %x, %w : (tensor<1x8xf32>, !w) -> tensor<1x576xf32>
  return %y : tensor<1x576xf32>
}

// CHECK-LABEL: func @many_rows
// CHECK:         df.pack {{.*}} -> tensor<9x8x64xf32>
func.func @many_rows(%x: tensor<128x8xf32>) -> tensor<128x576xf32> {
  %w = df.constant dense<1.0> : !w
  %y = df.matmul %x, %w : (tensor<128x8xf32>, !w) -> tensor<128x576xf32>
  return %y : tensor<128x576xf32>
}
