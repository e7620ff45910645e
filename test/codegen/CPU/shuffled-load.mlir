// RUN: dropforge-opt %s %{generate} | FileCheck %s

// Eight lanes at a stride of 2 span 15 elements. The second load overlaps the first by one.
// CHECK-LABEL: func private @
// CHECK:         %[[LOW:.+]] = vector.load
// CHECK:         vector.shuffle %[[LOW]], %[[LOW]] [0, 2, 4, 6,
// CHECK:         %[[HIGH:.+]] = vector.load
// CHECK:         vector.shuffle %[[HIGH]], %[[HIGH]] [0, 0, 0, 0, 1, 3, 5, 7]
func.func @main(%x: tensor<128xf32>) -> tensor<64xf32> {
  %y = df.slice %x from [0] step [2] : tensor<128xf32> -> tensor<64xf32>
  return %y : tensor<64xf32>
}
