// What the files of the simulated cuDNN share.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_CUDNN_H
#define DROPFORGE_TEST_CUDA_STAND_IN_CUDNN_H

#include "test/cuda/stand_in/StandIn.h"

#include <cudnn.h>

struct cudnnContext {
  CUstream stream = nullptr;
};

namespace standin {

/// A function of the real cuDNN, which describes and plans without a GPU.
void *findInCudnn(const char *name);
#define REAL(function) reinterpret_cast<decltype(&::function)>(findInCudnn(#function))
#define EXPORT(name, ...) STAND_IN_EXPORT(name, CUDNN_STATUS_BAD_PARAM, __VA_ARGS__)

inline DeviceArray::Type toType(cudnnDataType_t type) {
  return type == CUDNN_DATA_FLOAT    ? DeviceArray::Float
         : type == CUDNN_DATA_DOUBLE ? DeviceArray::Double
         : type == CUDNN_DATA_HALF   ? DeviceArray::Half
                                     : DeviceArray::BFloat;
}

/// What a dropout descriptor points to.
struct Dropout {
  /// Advances the states, and gives the seed of one call's generator.
  uint64_t draw() const;
  bool drops(uint64_t bits) const { return double(bits) < ratio * 0x1p64; }

  float ratio = -1;
  void *states = nullptr;
};

} // namespace standin

#endif
