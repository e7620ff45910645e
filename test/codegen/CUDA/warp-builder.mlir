// RUN: dropforge-opt %s --split-input-file --df-set-target=gpu=sm_80 %{generate} | FileCheck %s

// Neighbouring threads take neighbouring elements, one each.
// CHECK-LABEL: func private @exp
// CHECK:         %[[ID:.+]] = gpu.thread_id x
// CHECK:         %[[THREAD:.+]] = arith.andi %{{.*}}
// CHECK:         scf.for %{{.*}} = %[[THREAD]] to %{{.*}} step %c32
// CHECK:           math.exp %{{.*}} : vector<1xf32>
func.func @main(%x: tensor<1024xf32>) -> tensor<1024xf32> {
  %y = df.unary exp %x : tensor<1024xf32>
  return %y : tensor<1024xf32>
}

// -----

// Five shuffles combine the 32 threads, and one thread stores the result.
// CHECK-LABEL:   func private @reduce
// CHECK-COUNT-5:   gpu.shuffle xor
// CHECK-NOT:       gpu.shuffle
// CHECK:           scf.if
// CHECK:             vector.store %{{.*}}, %arg3
func.func @main(%x: tensor<8x100xf32>) -> tensor<8x1xf32> {
  %y = df.reduce max %x axes [1] : tensor<8x100xf32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}

// -----

// A float64 sum moves in two halves.
// CHECK-LABEL:    func private @reduce
// CHECK-COUNT-10:   gpu.shuffle xor {{.*}} : i32
// CHECK-NOT:        gpu.shuffle
func.func @main(%x: tensor<8x100xf32>) -> tensor<8x1xf32> {
  %y = df.reduce sum %x axes [1] : tensor<8x100xf32> -> tensor<8x1xf32>
  return %y : tensor<8x1xf32>
}

// -----

// Each of the 36 output pixels is a task.
// CHECK-LABEL: func private @pool
// CHECK-SAME:    df.tasks = #df.dims<36>
func.func @main(%x: tensor<1x12x12x32xf32>) -> tensor<1x6x6x32xf32> {
  %y = df.pool max %x <size [2, 2] stride [2, 2] dilation [1, 1] low [0, 0] high [0, 0]>
      : tensor<1x12x12x32xf32> -> tensor<1x6x6x32xf32>
  return %y : tensor<1x6x6x32xf32>
}
