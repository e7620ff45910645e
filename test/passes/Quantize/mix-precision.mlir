// RUN: dropforge-opt %s --df-mix-precision | FileCheck %s --check-prefixes=CHECK,CPU -DHALF=bf16
// RUN: dropforge-opt %s --df-mix-precision=float16 | FileCheck %s --check-prefixes=CHECK,CPU -DHALF=f16
// RUN: dropforge-opt %s --df-set-target=gpu=sm_90 --df-mix-precision | FileCheck %s --check-prefixes=CHECK,GPU -DHALF=bf16

!x = tensor<4x4xf32>

// CHECK-LABEL: func @matmul
// CHECK-DAG:     %[[X:.+]] = df.cast %arg0 : tensor<4x4xf32> -> tensor<4x4x[[HALF]]>
// CHECK-DAG:     %[[W:.+]] = df.cast %arg1 : tensor<4x4xf32> -> tensor<4x4x[[HALF]]>
// CPU-NEXT:      %[[Y:.+]] = df.matmul %[[X]], %[[W]] : {{.*}} -> tensor<4x4xf32>
// GPU-NEXT:      %[[ROUNDED:.+]] = df.matmul %[[X]], %[[W]] : {{.*}} -> tensor<4x4x[[HALF]]>
// GPU-NEXT:      %[[Y:.+]] = df.cast %[[ROUNDED]]
// CHECK-NEXT:    return %[[Y]]
func.func @matmul(%x: !x, %w: !x) -> !x {
  %y = df.matmul %x, %w : (!x, !x) -> !x
  return %y : !x
}

// CHECK-LABEL: func @filter_gradient
// CPU-NEXT:      df.filter_gradient %arg0, %arg0
// GPU:           df.filter_gradient {{.*}} -> tensor<1x1x4x4x[[HALF]]>
func.func @filter_gradient(%x: tensor<1x8x4xf32>) -> tensor<1x1x4x4xf32> {
  %dw = df.filter_gradient %x, %x <size [1] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<1x8x4xf32>, tensor<1x8x4xf32>) -> tensor<1x1x4x4xf32>
  return %dw : tensor<1x1x4x4xf32>
}

// CHECK-LABEL: func @quantized_or_double
// CHECK-NOT:     df.cast
func.func @quantized_or_double(%x: !x, %codes: tensor<4x4xi8>, %d: tensor<4x4xf64>) {
  %a = df.matmul %x, %x exact : (!x, !x) -> !x
  %b = df.matmul %x, %codes : (!x, tensor<4x4xi8>) -> !x
  %c = df.matmul %d, %d : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf64>
  return
}
