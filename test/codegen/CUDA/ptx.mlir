// DEFINE: %{host} = --df-inference-pipeline=cuda --df-outline-kernels --df-generate-kernels --df-lower-host
// RUN: dropforge-opt %s %{host} | FileCheck %s --check-prefix=GPU
// RUN: dropforge-opt %s %{host} --df-lower-to-llvm | FileCheck %s --check-prefix=NVVM
// RUN: dropforge-compile %s --target=cuda --gpu-arch=sm_90 --emit=ptx | FileCheck %s --check-prefix=PTX
// RUN: not dropforge-compile %s --emit=ptx 2>&1 | FileCheck %s --check-prefix=TARGET
// RUN: not dropforge-compile %s --target=cuda --gpu-arch=sm_70 -o %t 2>&1 | FileCheck %s --check-prefix=OLD
// RUN: dropforge-compile %s --target=cuda --emit=graph -o %t.mlir
// RUN: dropforge-compile %t.mlir --target=cuda -o %t --report | FileCheck %s --check-prefix=REPORT
// RUN: not dropforge-compile %t.mlir -o %t 2>&1 | FileCheck %s --check-prefix=CPU

// GPU:     gpu.module @kernels
// GPU-DAG: nvvm.shfl.sync bfly
// GPU-DAG: gpu.func @{{.*}} kernel

// NVVM-DAG: nvvm.shfl.sync
// NVVM-DAG: nvvm.kernel

// PTX: .target sm_90
// PTX: .visible .entry
// PTX: shfl.sync.bfly

// TARGET: --emit=ptx needs --target=cuda
// OLD:    from sm_75 on, but is 'sm_70'
// REPORT: 1 cuBLASLt matmul
// CPU:    is for a GPU's library, so it needs --target=cuda

module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%x: tensor<8x100xf32>, %w: tensor<100x100xf32>) -> tensor<8x1xf32> {
    %p = df.matmul %x, %w : (tensor<8x100xf32>, tensor<100x100xf32>) -> tensor<8x100xf32>
    %y = df.reduce max %p axes [1] : tensor<8x100xf32> -> tensor<8x1xf32>
    return %y : tensor<8x1xf32>
  }
}
