#include "runtime/CUDA/Stream.h"

#include "runtime/Failure.h"

#include <array>
#include <bit>

namespace dropforge::runtime::cuda {

Stream::Stream(int gpu) {
  driver().cuInit(0);
  int count = 0;
  driver().cuDeviceGetCount(&count);
  driver().cuDeviceGet(&device, gpu % std::max(count, 1));
  driver().cuDevicePrimaryCtxRetain(&context, device);
  retainedContext.reset(
      context, [device = device](void *) { driver().cuDevicePrimaryCtxRelease.unchecked(device); });
  driver().cuCtxSetCurrent(context);
  stream = {driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING};
}

Block Stream::allocate(size_t size) const {
  ContextGuard contextGuard = enter();
  CUdeviceptr address = 0;
  CUresult status = driver().cuMemAlloc.unchecked(&address, std::max<size_t>(size, 1));
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    fail(DF_OUT_OF_RESOURCES, "cannot allocate ", size, " bytes of the GPU's memory");
  check(status, "cuMemAlloc");
  auto release = [address, context = context, queue = stream](void *) {
    ContextGuard contextGuard;
    driver().cuCtxSetCurrent.unchecked(context);
    driver().cuStreamSynchronize.unchecked(queue);
    driver().cuMemFree.unchecked(address);
  };
  return {std::shared_ptr<void>(std::bit_cast<void *>(address), release), size};
}

void Stream::clear(void *data, size_t size) const {
  ContextGuard contextGuard = enter();
  if (size > 0)
    driver().cuMemsetD8Async(CUdeviceptr(data), 0, size, CUstream(stream));
}

void Stream::fill(void *data, uint32_t value, size_t count) const {
  ContextGuard contextGuard = enter();
  driver().cuMemsetD32Async(CUdeviceptr(data), value, count, CUstream(stream));
}

/// The driver may read the host's memory at any time until the copy is done, even if it is
/// pageable.
void Stream::copyIn(void *data, const void *host, size_t size) const {
  ContextGuard contextGuard = enter();
  if (size > 0)
    driver().cuMemcpyHtoDAsync(CUdeviceptr(data), host, size, CUstream(stream));
  wait();
}

void Stream::copyOut(void *host, const void *data, size_t size) const {
  ContextGuard contextGuard = enter();
  if (size > 0)
    driver().cuMemcpyDtoHAsync(host, CUdeviceptr(data), size, CUstream(stream));
  wait();
}

void Stream::copyWithin(void *to, const void *from, size_t size) const {
  ContextGuard contextGuard = enter();
  driver().cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), size, CUstream(stream));
}

void *Stream::grow(Block &block, size_t size) const {
  if (size > block.getSize()) {
    block = {};
    block = allocate(size);
  }
  return block.getData();
}

cudnnHandle_t Stream::getCudnn() {
  if (!cudnnHandle) {
    Owned<cudnnHandle_t> created(cudnn().cudnnCreate, cudnn().cudnnDestroy);
    cudnn().cudnnSetStream(created, CUstream(stream));
    cudnnHandle = created;
  }
  return cudnnHandle;
}

cublasLtHandle_t Stream::getCublasLt() {
  if (!cublasLtHandle)
    cublasLtHandle = {cublasLt().cublasLtCreate, cublasLt().cublasLtDestroy};
  return cublasLtHandle;
}

std::string Stream::getGpuName() const {
  std::array<char, 256> name = {};
  driver().cuDeviceGetName(name.data(), int(name.size()), device);
  return name.data();
}

CUuuid Stream::getGpuId() const {
  CUuuid id = {};
  driver().cuDeviceGetUuid(&id, device);
  return id;
}

int findArchitecture(CUdevice device) {
  int major = 0, minor = 0;
  driver().cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  driver().cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

} // namespace dropforge::runtime::cuda
