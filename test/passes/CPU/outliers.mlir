// On AVX2, the weights of one sign that meet in a 16-bit lane may add up to 128, and no more.
// RUN: dropforge-opt %s --df-fold-constants --df-pack-operands | FileCheck %s

!x = tensor<2x64xui8>
!w = tensor<64x32xi8>
!y = tensor<2x32xi32>

// A lane meets two weights in each step of a chain.
// CHECK-LABEL: func @chains
// CHECK:         packed %{{[^ ]+}} with <u8i8x2, chain = 4>
// CHECK:         packed %{{[^ ]+}} with <u8i8x2, chain = 2>
// CHECK:         packed %{{[^ ]+}} with <u8i8x2>
// CHECK:         packed %{{[^ ]+}} with <i16x2>
func.func @chains(%x: !x) -> (!y, !y, !y, !y) {
  %eight_fit = df.constant dense<16> : !w
  %a = df.matmul %x, %eight_fit : (!x, !w) -> !y
  %four_fit = df.constant dense<17> : !w
  %b = df.matmul %x, %four_fit : (!x, !w) -> !y
  %two_fit = df.constant dense<-64> : !w
  %c = df.matmul %x, %two_fit : (!x, !w) -> !y
  %one_fits = df.constant dense<-65> : !w
  %d = df.matmul %x, %one_fits : (!x, !w) -> !y
  return %a, %b, %c, %d : !y, !y, !y, !y
}

// Columns 17 and 18 each lose their larger weight, and column 19 has one of each sign. They are in
// the third of four micro-panels, so the entries are 4 << 16 | 1 << 8 | 100 and
// 5 << 16 | 2 << 8 | 256 - 90. The second matmul adds 1 << 16 | 127 to the same list.
// CHECK-LABEL: func @outliers
// CHECK:         %[[LIST:.+]] = df.constant dense<[262500, 328358, 65663]>
// CHECK:         %[[FIRST:.+]] = df.constant dense<[0, 0, 0, 2, 2]>
// CHECK:         df.matmul {{.*}} outliers %[[FIRST]], %[[LIST]] with <u8i8x2, chain = 4>
// CHECK:         %[[SECOND:.+]] = df.constant dense<[2, 3, 3, 3, 3]>
// CHECK:         df.matmul {{.*}} outliers %[[SECOND]], %[[LIST]] with <u8i8x2, chain = 4>
func.func @outliers(%x: !x) -> (!y, !y) {
  %three = df.constant dense<[[100, -70, 127], [60, -90, -128]]> : tensor<2x3xi8>
  %v = df.pad %three low [4, 17] : tensor<2x3xi8> -> !w
  %a = df.matmul %x, %v : (!x, !w) -> !y
  %one = df.constant dense<[[2], [127]]> : tensor<2x1xi8>
  %w = df.pad %one low [0, 0] : tensor<2x1xi8> -> !w
  %b = df.matmul %x, %w : (!x, !w) -> !y
  return %a, %b : !y, !y
}
