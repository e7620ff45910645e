#include "runtime/CUDA/Context.h"

#include "runtime/Failure.h"

#include <array>
#include <bit>

namespace dropforge::runtime::cuda {

Context::Context(int gpu) {
  driver().cuInit(0);
  int count = 0;
  driver().cuDeviceGetCount(&count);
  ordinal = gpu % std::max(count, 1);
  driver().cuDeviceGet(&device, ordinal);
  CUcontext retained = nullptr;
  driver().cuDevicePrimaryCtxRetain(&retained, device);
  context.reset(retained, [device = device](CUcontext) {
    driver().cuDevicePrimaryCtxRelease.unchecked(device);
  });
}

CUdeviceptr allocateInCurrentContext(size_t size) {
  CUdeviceptr address = 0;
  CUresult status = driver().cuMemAlloc.unchecked(&address, std::max<size_t>(size, 1));
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    fail(DF_OUT_OF_RESOURCES, "cannot allocate ", size, " bytes of the GPU's memory");
  check(status, "cuMemAlloc");
  return address;
}

Block Context::allocate(size_t size, std::function<void()> beforeFree) const {
  ContextGuard contextGuard(*this);
  CUdeviceptr address = allocateInCurrentContext(size);
  // `beforeFree` may own handles, which must be destroyed while the context is current and alive.
  auto release = [address, owner = context, beforeFree = std::move(beforeFree)](void *) mutable {
    ContextGuard contextGuard;
    driver().cuCtxSetCurrent.unchecked(owner.get());
    beforeFree();
    beforeFree = nullptr;
    driver().cuMemFree.unchecked(address);
  };
  return {std::shared_ptr<void>(std::bit_cast<void *>(address), std::move(release)), size};
}

AddressInfo::AddressInfo(const void *address) {
  std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void *, names.size()> values = {&memoryType, &isManaged, &ordinal};
  driver().cuPointerGetAttributes(unsigned(names.size()), names.data(), values.data(),
                                  CUdeviceptr(address));
}

int findArchitecture(CUdevice device) {
  int major = 0, minor = 0;
  driver().cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  driver().cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return 10 * major + minor;
}

} // namespace dropforge::runtime::cuda
