// The C API for memory on a GPU that belongs to no session.

#include "runtime/CUDA/Context.h"
#include "runtime/Failure.h"

#include <bit>
#include <mutex>

using namespace dropforge::runtime;
using namespace dropforge::runtime::cuda;

/// The context is never released, since that would free the memory that callers still hold.
static ContextGuard enterFirstGpu() {
  static const Context &context = *new Context(0);
  return ContextGuard(context);
}

DfStatus df_gpu_allocate(size_t size, void **data, DfError *error) {
  return catchAsStatus(error, data != nullptr, [&] {
    ContextGuard contextGuard = enterFirstGpu();
    *data = std::bit_cast<void *>(allocateInCurrentContext(size));
  });
}

void df_gpu_free(void *data) {
  if (data)
    ignoreFailure([&] {
      ContextGuard contextGuard = enterFirstGpu();
      driver().cuMemFree(CUdeviceptr(data));
    });
}

DfStatus df_gpu_copy(void *to, DfMemory to_memory, const void *from, DfMemory from_memory,
                     size_t size, DfError *error) {
  return catchAsStatus(error, (to && from) || size == 0, [&] {
    if (to_memory != DF_GPU_MEMORY && from_memory != DF_GPU_MEMORY)
      fail(DF_INVALID_ARGUMENT, "one side of the copy must be on the GPU");
    if (size == 0)
      return;
    ContextGuard contextGuard = enterFirstGpu();
    CUstream stream = CU_STREAM_LEGACY;
    if (to_memory != DF_GPU_MEMORY)
      driver().cuMemcpyDtoHAsync(to, CUdeviceptr(from), size, stream);
    else if (from_memory != DF_GPU_MEMORY)
      driver().cuMemcpyHtoDAsync(CUdeviceptr(to), from, size, stream);
    else
      driver().cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), size, stream);
    driver().cuStreamSynchronize(stream);
  });
}

DfStatus df_gpu_wait(DfError *error) {
  return catchAsStatus(error, true, [] {
    ContextGuard contextGuard = enterFirstGpu();
    std::scoped_lock lock(captureMutex);
    driver().cuCtxSynchronize();
  });
}
