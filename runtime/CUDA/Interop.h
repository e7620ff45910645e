// Implements `GpuInterop` with the driver's events and pointer attributes.

#ifndef DROPFORGE_RUNTIME_CUDA_INTEROP_H
#define DROPFORGE_RUNTIME_CUDA_INTEROP_H

#include "runtime/CUDA/Stream.h"

namespace dropforge::runtime::cuda {

/// The stream's context must be current. Only `follow` and `signal` use the stream.
std::shared_ptr<GpuInterop> makeInterop(const Stream &stream);

} // namespace dropforge::runtime::cuda

#endif
