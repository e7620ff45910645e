#include "runtime/Device.h"

#include "runtime/CPU/Cores.h"
#include "runtime/Failure.h"

namespace dropforge::runtime {

std::unique_ptr<Device> Device::open(const Module &module, const DeviceOptions &options) {
  constexpr int maxThreads = 4096;
  int threads = options.threads;
  if (threads < 0 || threads > maxThreads)
    fail(DF_INVALID_ARGUMENT, "the number of threads must be in [0, ", maxThreads, "], but is ",
         threads);
  if (!module.isForGpu())
    return openCpu(module, threads > 0 ? threads : countUsableCores());
  if constexpr (DROPFORGE_CUDA)
    return openGpu(module, options.gpu);
  fail(DF_DEVICE_FAILED, "the module is for cuda, but this runtime was built without the headers "
                         "of CUDA 13 and cuDNN 9");
}

Block Device::allocateWithRoom(size_t size, size_t room) {
  try {
    return allocate(size + room);
  } catch (const Failure &failure) {
    if (room == 0 || failure.status != DF_OUT_OF_RESOURCES)
      throw;
  }
  return allocate(size);
}

} // namespace dropforge::runtime
