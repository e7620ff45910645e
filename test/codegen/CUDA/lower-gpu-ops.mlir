// RUN: dropforge-opt %s --df-lower-gpu-ops | FileCheck %s

// `sqrt` has an instruction, so only `sin` needs libdevice.
// CHECK-LABEL: gpu.module @kernels
// CHECK:         nvvm.read.ptx.sreg.tid.x
// CHECK:         nvvm.shfl.sync bfly
// CHECK:         math.sqrt
// CHECK:         llvm.call @__nv_sinf
gpu.module @kernels {
  func.func @task(%x: f32, %bit: i32, %width: i32) -> (index, f32) {
    %thread = gpu.thread_id x
    %other, %valid = gpu.shuffle xor %x, %bit, %width : f32
    %root = math.sqrt %other : f32
    %y = math.sin %root : f32
    return %thread, %y : index, f32
  }
}

// Host code is left alone.
// CHECK-LABEL: func @host
// CHECK-NEXT:    math.sin
func.func @host(%x: f32) -> f32 {
  %y = math.sin %x : f32
  return %y : f32
}
