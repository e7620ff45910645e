// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=x86-64-v3' --df-narrow-weights \
// RUN:   --mlir-elide-resource-strings-if-larger=0 | FileCheck %s --check-prefixes=CHECK,F16C
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=x86-64' --df-narrow-weights \
// RUN:   --mlir-elide-resource-strings-if-larger=0 | FileCheck %s --check-prefixes=CHECK,PLAIN

!x = tensor<1x2xf32>
!w = tensor<2x2xf32>
!large = tensor<2x5000000xf32>
!long = tensor<1x5000000xf32>

// 257 needs the precision of float16, and 0.1 that of float32.
// CHECK-LABEL: func @streamed
// CHECK:         df.matmul {{.*}} tensor<2x2xbf16>)
// F16C:          df.matmul {{.*}} tensor<2x2xf16>)
// PLAIN:         df.matmul {{.*}} tensor<2x2xf32>)
// CHECK:         df.block_matmul {{.*}} tensor<1x2xbf16>
// CHECK:         df.matmul {{.*}} tensor<2x5000000xf32>)
// CHECK:         %[[ROWS:.+]] = df.gather {{.*}} -> tensor<1x2xbf16>
// CHECK-NEXT:    df.cast %[[ROWS]]
func.func @streamed(%x: !x, %index: tensor<1xi64>) -> (!long, !x) {
  %bfloat = df.constant dense<[[1.5, -2.0], [0.0, 65536.0]]> : !w
  %a = df.matmul %x, %bfloat : (!x, !w) -> !x
  %half = df.constant dense<[[1.5, -2.0], [0.0, 257.0]]> : !w
  %b = df.matmul %a, %half : (!x, !w) -> !x
  %codes = df.constant dense<3> : tensor<2x2xui4>
  %scale = df.constant dense<[[0.5, 0.25]]> : !x
  %zero = df.constant dense<8> : tensor<ui4>
  %c = df.block_matmul %b, %codes, %scale, %zero block 2 : (!x, tensor<2x2xui4>, !x, tensor<ui4>) -> !x
  %single = df.constant dense<0.1> : !large
  %y = df.matmul %c, %single : (!x, !large) -> !long
  %rows = df.gather %bfloat[%index] axis 0 : (!w, tensor<1xi64>) -> !x
  return %y, %rows : !long, !x
}

// CHECK-LABEL: func @cached
// CHECK-NOT:     bf16
func.func @cached(%x: !x) -> !x {
  %w = df.constant dense<1.5> : !w
  %y = df.matmul %x, %w : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: func @many_rows
// CHECK-NOT:     bf16
func.func @many_rows(%x: tensor<128x2xf32>) -> tensor<128x5000000xf32> {
  %w = df.constant dense<1.5> : !large
  %y = df.matmul %x, %w : (tensor<128x2xf32>, !large) -> tensor<128x5000000xf32>
  return %y : tensor<128x5000000xf32>
}
