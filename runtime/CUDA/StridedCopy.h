// Copies between a strided tensor and a dense buffer on a GPU. The driver's own copies take at most
// three axes, of which the last is dense, so this is a small kernel.

#ifndef DROPFORGE_RUNTIME_CUDA_STRIDEDCOPY_H
#define DROPFORGE_RUNTIME_CUDA_STRIDEDCOPY_H

#include "runtime/CUDA/Stream.h"

#include <map>
#include <tuple>

namespace dropforge::runtime::cuda {

class StridedCopy {
public:
  explicit StridedCopy(const Stream &stream) : stream(stream) {}

  /// Implements `Device::copyStrided`.
  void queue(const Tensor &tensor, void *dense, Direction direction);

private:
  struct Kernel {
    Owned<CUmodule> code;
    CUfunction function = nullptr;
  };

  const Stream &stream;
  /// By the number of axes, the bytes of an element and the direction. Each is compiled on first
  /// use.
  std::map<std::tuple<size_t, size_t, Direction>, Kernel> kernels;
};

} // namespace dropforge::runtime::cuda

#endif
