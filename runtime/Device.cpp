#include "runtime/Device.h"

#include "runtime/CPU/Cores.h"
#include "runtime/Failure.h"

namespace dropforge::runtime {

int chooseThreadCount(int threads) {
  constexpr int maxThreads = 4096;
  if (threads < 0 || threads > maxThreads)
    fail(DF_INVALID_ARGUMENT, "the number of threads must be in [0, ", maxThreads, "], but is ",
         threads);
  return threads > 0 ? threads : countUsableCores();
}

std::unique_ptr<Device> Device::open(const Module &module, const DeviceOptions &options) {
  int threads = chooseThreadCount(options.threads);
  if (!module.isForGpu())
    return openCpu(module, threads);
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

void Device::reserve(Block &block, size_t size) {
  if (size > block.getSize() || !block.getData()) {
    // Sizes that creep up, as they do with a KV cache, must not allocate in each run.
    size_t room = size < block.getSize() * 5 / 4 ? size / 4 : 0;
    // A GPU waits before it frees, so there even a small block gets room at once.
    if (constexpr size_t leastRoomOnGpu = size_t(1) << 20; !isHost() && block.getData())
      room = std::max(room, leastRoomOnGpu);
    block = {}; // Frees the old block first, to lower the peak.
    block = allocateWithRoom(size, room);
  }
}

} // namespace dropforge::runtime
