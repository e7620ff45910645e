// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

// CHECK-LABEL: func @dimensions_are_canonical
func.func @dimensions_are_canonical() {
  // CHECK: df.dim [a*b + 2*a, 0, -a - 1, "odd name", "min"]
  %0 = df.dim [a + b*a + a, a*b - b*a, -1 - a, "odd name", "min"] : tensor<5xi64>
  // CHECK: df.dim [12, a, floordiv(a + 1, 2) + 3, floordiv(a + 3, 4)]
  %1 = df.dim [floordiv(768*a*b, 64*b*a), floordiv(a*b + a*c, b + c), floordiv(a + 7, 2),
               floordiv(floordiv(a + 1, 2) + 1, 2)] : tensor<4xi64>
  // CHECK: df.dim [a, a + 1, min(a, 512), min(a, 512), -2]
  %2 = df.dim [min(a, a + b), max(a + 1, 1), min(512, a), min(min(a, 512), a),
               floordiv(-3, 2)] : tensor<5xi64>
  // CHECK: df.require 2*seq le 512, "too long"
  df.require seq + seq le 512, "too long"
  return
}

// CHECK-LABEL: func @dropout
func.func @dropout(%x: tensor<?x4xf16, #df.dims<n, 4>>, %p: tensor<f32>, %q: tensor<f64>, %key: !df.key) {
  // CHECK: site 3 : tensor<?x4xf16, #df.dims<n, 4>>{{$}}
  %y, %mask = df.dropout %x, %p, %key site 3 : tensor<?x4xf16, #df.dims<n, 4>>
  // CHECK: site 4 seed -7 mode always axes [1] cudnn_off : tensor<{{.*}}>, tensor<f64>
  %z:2 = df.dropout %x, %q, %key site 4 cudnn_off axes [1] mode always seed -7
      : tensor<?x4xf16, #df.dims<n, 4>>, tensor<f64>
  // CHECK: df.random %{{.*}} site 5 seed 1 : tensor<4xf32>
  %u = df.random %key site 5 seed 1 : tensor<4xf32>
  return
}

// CHECK-LABEL: func @layers
func.func @layers(%x: tensor<1x?x8xf32, #df.dims<1, w, 8>>, %f: tensor<3x8x16xf32>) {
  // CHECK: df.conv %{{.*}}, %{{.*}} <size [3] stride [2] dilation [1] low [1] high [1]> groups 1
  %y = df.conv %x, %f <size [3] stride [2] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x?x8xf32, #df.dims<1, w, 8>>, tensor<3x8x16xf32>)
     -> tensor<1x?x16xf32, #df.dims<1, floordiv(w + 1, 2), 16>>
  // CHECK: df.pool padded_mean %{{.*}} <size [2] stride [2] dilation [1] low [0] high [0]> ceil
  %p = df.pool padded_mean %f <size [2] stride [2] dilation [1] low [0] high [0]> ceil
      : tensor<3x8x16xf32> -> tensor<3x4x16xf32>
  return
}
