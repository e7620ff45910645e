// RUN: env CUDA_HOME=%t.missing not dropforge-compile %s --target=cuda --emit=ptx 2>&1 | FileCheck %s

// CHECK: the function 'sinf' needs NVIDIA's libdevice, but {{.*}}.missing/nvvm/libdevice/libdevice.10.bc cannot be read; set CUDA_HOME
module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %y = df.unary sin %x : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
