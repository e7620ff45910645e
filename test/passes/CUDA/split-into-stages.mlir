// RUN: dropforge-opt %s --df-split-into-stages | FileCheck %s

// CHECK-LABEL: func @bias_gradient
// CHECK:         %[[PARTS:.+]] = df.partial_reduce sum %arg0 axes [0] {{.*}} -> tensor<88x1x768xf32>
// CHECK:         df.reduce sum %[[PARTS]] axes [0]
// CHECK:         df.binary div
func.func @bias_gradient(%x: tensor<16384x768xf32>) -> tensor<1x768xf32> {
  %y = df.reduce mean %x axes [0] : tensor<16384x768xf32> -> tensor<1x768xf32>
  return %y : tensor<1x768xf32>
}

// The number of parts follows a symbolic size.
// CHECK-LABEL: func @symbolic
// CHECK:         df.partial_reduce max {{.*}} #df.dims<max(min(floordiv(n, 8192), 1056), 1), 1>>
func.func @symbolic(%x: tensor<?xf32, #df.dims<n>>) -> tensor<1xf32> {
  %y = df.reduce max %x axes [0] : tensor<?xf32, #df.dims<n>> -> tensor<1xf32>
  return %y : tensor<1xf32>
}

// Many rows fill a GPU, and short ones are not worth a second launch.
// CHECK-LABEL: func @unchanged
// CHECK-NEXT:    df.reduce
// CHECK-NEXT:    df.softmax
// CHECK-NEXT:    df.cumulate
// CHECK-NEXT:    df.reduce
// CHECK-NEXT:    df.layer_norm
// CHECK-NEXT:    df.sort
// CHECK-NEXT:    return
func.func @unchanged(%many: tensor<2048x65536xf32>, %short: tensor<2x100xf32>) {
  %a = df.reduce sum %many axes [1] : tensor<2048x65536xf32> -> tensor<2048x1xf32>
  %b = df.softmax %many : tensor<2048x65536xf32>
  %c = df.cumulate sum %many axis 1 : tensor<2048x65536xf32>
  %d = df.reduce sum %short axes [1] : tensor<2x100xf32> -> tensor<2x1xf32>
  %e = df.layer_norm %short epsilon 1.0e-5 : tensor<2x100xf32>
  %f = df.sort %short : tensor<2x100xf32> -> tensor<2x5xi64>
  return
}

// CHECK-LABEL:   func @instance_norm
// CHECK-NOT:       df.layer_norm
// CHECK-COUNT-2:   df.partial_reduce sum {{.*}} -> tensor<32x32x1xf32>
func.func @instance_norm(%x: tensor<32x262144xf32>) -> tensor<32x262144xf32> {
  %y = df.layer_norm %x epsilon 1.0e-5 : tensor<32x262144xf32>
  return %y : tensor<32x262144xf32>
}

// CHECK-LABEL: func @scan
// CHECK:         df.cumulate sum {{.*}} axis 2 : tensor<8x49x2048xf32>
// CHECK:         df.cumulate sum {{.*}} axis 1 : tensor<8x49x1xf32>
// CHECK:         df.cumulate product %arg0
func.func @scan(%x: tensor<8x100000xf32>) {
  %y = df.cumulate sum %x axis 1 : tensor<8x100000xf32>
  %z = df.cumulate product %x axis 1 : tensor<8x100000xf32>
  return
}

// CHECK-LABEL: func @top_k
// CHECK:         df.top_indices descending {{.*}} : tensor<13x4096xf32> -> tensor<13x50xi64>
// CHECK:         df.top_indices descending {{.*}} : tensor<650xf32> -> tensor<50xi64>
// CHECK:         df.sort descending {{.*}} : tensor<50xf32> -> tensor<50xi64>
// CHECK:         df.gather {{.*}} {in_bounds}
func.func @top_k(%x: tensor<50257xf32>) -> tensor<50xi64> {
  %y = df.sort descending %x : tensor<50257xf32> -> tensor<50xi64>
  return %y : tensor<50xi64>
}

// CHECK-LABEL: func @whole_sort
// CHECK:         df.sort {{.*}} : tensor<5x1024xi32> -> tensor<5x1024xi64>
// CHECK:         df.merge_runs {{.*}} : tensor<5x1024xi32> -> tensor<5000xi64>
func.func @whole_sort(%x: tensor<5000xi32>) -> tensor<5000xi64> {
  %y = df.sort %x : tensor<5000xi32> -> tensor<5000xi64>
  return %y : tensor<5000xi64>
}

// CHECK-LABEL: func @token_types
// CHECK-NOT:     df.scatter
// CHECK:         df.partial_reduce sum {{.*}} : tensor<4096x2x768xf32>
func.func @token_types(%rows: tensor<4096x768xf32>, %base: tensor<2x768xf32>, %ids: tensor<4096xi64>)
    -> tensor<2x768xf32> {
  %y = df.scatter add %rows into %base[%ids] axis 0
      : (tensor<4096x768xf32>, tensor<2x768xf32>, tensor<4096xi64>) -> tensor<2x768xf32>
  return %y : tensor<2x768xf32>
}

// CHECK-LABEL: func @adaptive_pool
// CHECK:         df.reduce max {{.*}} axes [2, 4] : tensor<1x2x30x2x30x8xf32>
func.func @adaptive_pool(%x: tensor<1x60x60x8xf32>) -> tensor<1x2x2x8xf32> {
  %y = df.pool max %x <size [30, 30] stride [30, 30] dilation [1, 1] low [0, 0] high [0, 0]>
      : tensor<1x60x60x8xf32> -> tensor<1x2x2x8xf32>
  return %y : tensor<1x2x2x8xf32>
}
