// RUN: dropforge-opt %s --split-input-file %{generate} | FileCheck %s

// A kernel takes the task's number, the fault record, each symbol, and a flat buffer for each input
// and result. Its work is the bytes that it reads and writes.
// CHECK-LABEL: func private @exp
// CHECK-SAME:    (%arg0: index, %arg1: memref<?xi64>, %arg2: index, %arg3: memref<?xf32>, %arg4: memref<?xf32>)
// CHECK-SAME:    df.tasks = #df.dims<{{.*}}n{{.*}}>, df.work = #df.dims<24*n, 0, 0>
// CHECK-NOT:     tensor<
// CHECK:         return
func.func @main(%x: tensor<?x3xf32, #df.dims<n, 3>>) -> tensor<?x3xf32, #df.dims<n, 3>> {
  %y = df.unary exp %x : tensor<?x3xf32, #df.dims<n, 3>>
  return %y : tensor<?x3xf32, #df.dims<n, 3>>
}

// -----

// A half float is stored as its bits, and a boolean as a byte.
// CHECK-LABEL: func private @cast
// CHECK-SAME:    %arg2: memref<?xi16>, %arg3: memref<?xi8>)
func.func @main(%x: tensor<8xf16>) -> tensor<8xi1> {
  %y = df.cast %x : tensor<8xf16> -> tensor<8xi1>
  return %y : tensor<8xi1>
}
