// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// A thread loads both its vectors before it stores either, and its indices have 32 bits.
// CHECK-LABEL:   func private @exp
// CHECK-SAME:      df.block_threads = 256 : i64, df.tasks = #df.dims<2048>
// CHECK-NOT:       arith.muli {{.*}} : index
// CHECK-COUNT-2:   vector.load {{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
// CHECK-COUNT-2:   vector.store {{.*}} {alignment = 16 : i64} : memref<?xf32>, vector<4xf32>
func.func @main(%x: tensor<4096x1024xf32>) -> tensor<4096x1024xf32> {
  %y = df.unary exp %x : tensor<4096x1024xf32>
  return %y : tensor<4096x1024xf32>
}

// -----

// Half precision takes eight lanes, and an incomplete last vector goes element by element.
// CHECK-LABEL: func private @neg
// CHECK:         vector.store {{.*}} {alignment = 16 : i64} : memref<?xi16>, vector<8xi16>
// CHECK:         vector.store {{.*}} : memref<?xi16>, vector<1xi16>
func.func @main(%x: tensor<1001xf16>) -> tensor<1001xf16> {
  %y = df.unary neg %x : tensor<1001xf16>
  return %y : tensor<1001xf16>
}

// -----

// A slice that starts two elements into a vector is aligned to 8 bytes.
// CHECK-LABEL: func private @slice
// CHECK:         vector.load {{.*}} {alignment = 8 : i64} : memref<?xf32>, vector<4xf32>
func.func @main(%x: tensor<1026xf32>) -> tensor<1024xf32> {
  %y = df.slice %x from [2] step [1] : tensor<1026xf32> -> tensor<1024xf32>
  return %y : tensor<1024xf32>
}

// -----

// With symbolic sizes, each run chooses the width of the divisions.
// CHECK-LABEL: func private @copy
// CHECK:         %[[FITS:.+]] = arith.cmpi ult, %{{.*}}, %c1073741824
// CHECK:         scf.if
// CHECK:           arith.divui {{.*}} : i32
// CHECK:           arith.divui {{.*}} : index
func.func @main(%x: tensor<?x1xf32, #df.dims<n, 1>>) -> tensor<?x12xf32, #df.dims<n, 12>> {
  %y = df.broadcast %x : tensor<?x1xf32, #df.dims<n, 1>> -> tensor<?x12xf32, #df.dims<n, 12>>
  return %y : tensor<?x12xf32, #df.dims<n, 12>>
}

// -----

// Past 2^30 elements, they have 64 bits.
// CHECK-LABEL: func private @copy
// CHECK-NOT:     : i32
// CHECK:         arith.divui {{.*}} : index
func.func @main(%x: tensor<300000000x1xf32>) -> tensor<300000000x12xf32> {
  %y = df.broadcast %x : tensor<300000000x1xf32> -> tensor<300000000x12xf32>
  return %y : tensor<300000000x12xf32>
}
