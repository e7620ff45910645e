// DEFINE: %{outline} = --df-annotate-fusion --df-fuse --df-plan-memory --df-outline-kernels
// RUN: dropforge-opt %s --split-input-file --df-pack-operands %{outline} --df-generate-kernels --cse | FileCheck %s
// RUN: dropforge-opt %s --split-input-file --df-set-target=cpu=x86-64-v4 --df-pack-operands %{outline} \
// RUN:   --df-generate-kernels | FileCheck %s --check-prefix=WIDE
// RUN: not dropforge-opt %s --split-input-file %{outline} --df-generate-kernels 2>&1 | FileCheck %s --check-prefix=UNPACKED

// UNPACKED: 'df.matmul' op needs packed operands in memory; run --df-pack-operands first

// Four steps of a tile of 6 rows by 2 vectors, and then the epilogue before the only store.
// CHECK-LABEL:    func private @matmul_relu
// CHECK:            memref.prefetch
// CHECK-COUNT-48:   vector.fma {{.*}} : vector<8xf32>
// CHECK-NEXT:       scf.yield
// CHECK:            arith.select
// CHECK:            vector.store %{{.*}}, %arg4
// WIDE-LABEL:     func private @matmul_relu
// WIDE-COUNT-96:    vector.fma {{.*}} : vector<16xf32>
// WIDE-NEXT:        scf.yield
func.func @main(%x: tensor<60x32xf32>, %w: tensor<32x64xf32>) -> tensor<60x64xf32> {
  %p = df.matmul %x, %w : (tensor<60x32xf32>, tensor<32x64xf32>) -> tensor<60x64xf32>
  %y = df.unary relu %p : tensor<60x64xf32>
  return %y : tensor<60x64xf32>
}

// -----

// Taps in the padding read zeros, so there is no copy of the input and no test in the inner loop.
// CHECK:       memref.global "private" constant @[[ZEROS:.+]] : memref<16xf32> = dense<0.0
// CHECK-LABEL: func private @conv
// CHECK:         memref.get_global @[[ZEROS]]
// CHECK:         arith.select %{{.*}}, %arg2, %{{.*}} : memref<?xf32>
// CHECK:         memref.prefetch
// CHECK-NOT:     arith.cmpi
// CHECK:         scf.yield
func.func @main(%x: tensor<1x12x16xf32>, %w: tensor<3x16x16xf32>) -> tensor<1x12x16xf32> {
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x12x16xf32>, tensor<3x16x16xf32>) -> tensor<1x12x16xf32>
  return %y : tensor<1x12x16xf32>
}

// -----

// One flat sweep, with a masked tail.
// CHECK-LABEL: func private @exp
// CHECK-SAME:    (%arg0: index, %arg1: memref<?xi64>, %arg2: index, %arg3: memref<?xf32>, %arg4: memref<?xf32>)
// CHECK-SAME:    df.tasks = #df.dims<
// CHECK:         vector.load %arg3
// CHECK-NEXT:    math.exp %{{.*}} : vector<8xf32>
// CHECK:         vector.maskedload %arg3
// CHECK:         vector.maskedstore %arg4
func.func @main(%x: tensor<?x3xf32, #df.dims<n, 3>>) -> tensor<?x3xf32, #df.dims<n, 3>> {
  %y = df.unary exp %x : tensor<?x3xf32, #df.dims<n, 3>>
  return %y : tensor<?x3xf32, #df.dims<n, 3>>
}

// -----

// Joining attention's heads divides each index by 32, and still loads whole vectors.
// CHECK-LABEL: func private @transpose_neg
// CHECK-NOT:     vector.from_elements
// CHECK:         vector.load %arg2
// CHECK-NOT:     vector.from_elements
// CHECK:         return
func.func @main(%x: tensor<4x10x32xf32>) -> tensor<10x128xf32> {
  %t = df.transpose %x [1, 0, 2] : tensor<4x10x32xf32> -> tensor<10x4x32xf32>
  %r = df.reshape %t : tensor<10x4x32xf32> -> tensor<10x128xf32>
  %y = df.unary neg %r : tensor<10x128xf32>
  return %y : tensor<10x128xf32>
}

// -----

// CHECK-LABEL: func private @softmax
// CHECK:         math.exp %{{.*}} : vector<16xf32>
// CHECK-NOT:     math.exp
// CHECK:         return
func.func @main(%x: tensor<3x64xf32>) -> tensor<3x64xf32> {
  %y = df.softmax %x : tensor<3x64xf32>
  return %y : tensor<3x64xf32>
}

// -----

// Eight blocks give 64 decisions, and no mask is stored.
// CHECK-LABEL: func private @dropout
// CHECK-NOT:     memref<?xi8>
// CHECK:         vector.bitcast %{{.*}} : vector<16xi64> to vector<64xi16>
// CHECK:         vector.store %{{.*}} vector<64xf32>
func.func @main(%x: tensor<1024xf32>, %key: !df.key) -> tensor<1024xf32> {
  %ratio = df.constant dense<0.5> : tensor<f32>
  %y, %mask = df.dropout %x, %ratio, %key site 0 : tensor<1024xf32>
  return %y : tensor<1024xf32>
}
