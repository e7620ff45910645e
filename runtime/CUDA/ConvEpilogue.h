// A kernel for a convolution's bias, residual and ReLU, for when cuDNN has no engine that fuses
// them. Only the run can know that, since it depends on the GPU and on the installed libraries.

#ifndef DROPFORGE_RUNTIME_CUDA_CONVEPILOGUE_H
#define DROPFORGE_RUNTIME_CUDA_CONVEPILOGUE_H

#include "dropforge/abi.h"
#include "runtime/CUDA/Stream.h"

#include <map>

namespace dropforge::runtime::cuda {

class ConvEpilogue {
public:
  explicit ConvEpilogue(const Stream &stream) : stream(stream) {}

  /// Applies the call's epilogue to the `count` elements of its output, in place. The first call
  /// for each element type loads the kernel.
  void queue(const DfConvCall &call, int64_t count);

private:
  struct Kernel {
    Owned<CUmodule> module;
    CUfunction function = nullptr;
  };

  const Stream &stream;
  std::map<int64_t, Kernel> kernels; ///< By element type.
};

} // namespace dropforge::runtime::cuda

#endif
