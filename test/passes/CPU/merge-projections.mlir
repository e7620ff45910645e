// RUN: dropforge-opt %s --df-merge-projections | FileCheck %s

!x = tensor<?x2xf32, #df.dims<m, 2>>
!y = tensor<?x1xf32, #df.dims<m, 1>>
!both = tensor<?x3xf32, #df.dims<m, 3>>

// The projection that has no bias gets zeros.
// CHECK-LABEL: func @with_a_bias
// CHECK-NEXT:    %[[W:.+]] = df.constant dense<{{\[\[}}1.0{{.*}}, 2.0{{.*}}, 5.0{{.*}}], [3.0{{.*}}, 4.0{{.*}}, 6.0{{.*}}]]>
// CHECK-NEXT:    %[[P:.+]] = df.matmul %arg0, %[[W]]
// CHECK-NEXT:    df.constant dense<[7.0{{.*}}, 8.0{{.*}}, 0.0{{.*}}]>
// CHECK:         %[[SUM:.+]] = df.binary add %[[P]]
// CHECK-NEXT:    %[[Q:.+]] = df.slice %[[SUM]] from [0, 0]
// CHECK-NEXT:    %[[K:.+]] = df.slice %[[SUM]] from [0, 2]
// CHECK-NEXT:    df.concat %[[K]], %[[Q]]
func.func @with_a_bias(%x: !x) -> !both {
  %v = df.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %p = df.matmul %x, %v : (!x, tensor<2x2xf32>) -> !x
  %bias = df.constant dense<[7.0, 8.0]> : tensor<2xf32>
  %biases = df.broadcast %bias : tensor<2xf32> -> !x
  %q = df.binary add %biases, %p : !x
  %w = df.constant dense<[[5.0], [6.0]]> : tensor<2x1xf32>
  %k = df.matmul %x, %w : (!x, tensor<2x1xf32>) -> !y
  %y = df.concat %k, %q axis 1 : (!y, !x) -> !both
  return %y : !both
}

// The last matmul has another zero point.
// CHECK-LABEL: func @blocks
// CHECK:         df.block_matmul {{.*}} tensor<2x2xui4>, tensor<1x2xf32>, tensor<ui4>)
// CHECK:         df.block_matmul {{.*}} tensor<2x1xui4>
// CHECK-NOT:     df.block_matmul
func.func @blocks(%x: !x) -> !both {
  %w = df.constant dense<3> : tensor<2x1xui4>
  %scale = df.constant dense<0.5> : tensor<1x1xf32>
  %zero = df.constant dense<8> : tensor<ui4>
  %other = df.constant dense<7> : tensor<ui4>
  %q = df.block_matmul %x, %w, %scale, %zero block 2 : (!x, tensor<2x1xui4>, tensor<1x1xf32>, tensor<ui4>) -> !y
  %k = df.block_matmul %x, %w, %scale, %zero block 2 : (!x, tensor<2x1xui4>, tensor<1x1xf32>, tensor<ui4>) -> !y
  %v = df.block_matmul %x, %w, %scale, %other block 2 : (!x, tensor<2x1xui4>, tensor<1x1xf32>, tensor<ui4>) -> !y
  %y = df.concat %q, %k, %v axis 1 : (!y, !y, !y) -> !both
  return %y : !both
}

// The first has an epilogue, the second is an output, and the third has no constant weights.
// CHECK-LABEL: func @apart
// CHECK-NOT:     df.slice
func.func @apart(%x: !x, %given: tensor<2x1xf32>) -> (!both, !y) {
  %w = df.constant dense<5.0> : tensor<2x1xf32>
  %gate = df.matmul %x, %w : (!x, tensor<2x1xf32>) -> !y
  %a = df.unary sigmoid %gate : !y
  %output = df.matmul %x, %w : (!x, tensor<2x1xf32>) -> !y
  %b = df.matmul %x, %given : (!x, tensor<2x1xf32>) -> !y
  %c = df.matmul %x, %w : (!x, tensor<2x1xf32>) -> !y
  %y = df.concat %a, %b, %c axis 1 : (!y, !y, !y) -> !both
  return %y, %output : !both, !y
}

// CHECK-LABEL: func @many_rows
// CHECK-NOT:     df.slice
func.func @many_rows(%x: tensor<128x2xf32>) -> tensor<128x2xf32> {
  %w = df.constant dense<5.0> : tensor<2x1xf32>
  %q = df.matmul %x, %w : (tensor<128x2xf32>, tensor<2x1xf32>) -> tensor<128x1xf32>
  %k = df.matmul %x, %w : (tensor<128x2xf32>, tensor<2x1xf32>) -> tensor<128x1xf32>
  %y = df.concat %q, %k axis 1 : (tensor<128x1xf32>, tensor<128x1xf32>) -> tensor<128x2xf32>
  return %y : tensor<128x2xf32>
}

// CHECK-LABEL: func @appended_to_a_cache
// CHECK:         df.matmul {{.*}} -> tensor<1x2xf32>
// CHECK-NOT:     df.matmul
!cache = tensor<?x1xf32, #df.dims<m + 1, 1>>
func.func @appended_to_a_cache(%x: tensor<1x2xf32>, %keys: !y, %values: !y) -> (!cache, !cache) {
  %w = df.constant dense<5.0> : tensor<2x1xf32>
  %k = df.matmul %x, %w : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
  %v = df.matmul %x, %w : (tensor<1x2xf32>, tensor<2x1xf32>) -> tensor<1x1xf32>
  %all_keys = df.append %keys, %k : (!y, tensor<1x1xf32>) -> !cache
  %all_values = df.append %values, %v : (!y, tensor<1x1xf32>) -> !cache
  return %all_keys, %all_values : !cache, !cache
}
