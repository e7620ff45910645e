#include "runtime/CUDA/Stream.h"

#include "runtime/Failure.h"

#include <array>

namespace dropforge::runtime::cuda {

static Owned<CUstream> createStream(CUcontext context) {
  driver().cuCtxSetCurrent(context);
  return {driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING};
}

Stream::Stream(int gpu) : context(gpu), stream(createStream(context)), ring(stream) {}

void Stream::requireNoCapture() const {
  if (isCapturing)
    fail(DF_DEVICE_FAILED,
         "a CUDA graph cannot hold a wait, an allocation or a copy of the host's");
}

void Stream::wait() const {
  requireNoCapture();
  ContextGuard contextGuard = enter();
  ring.wait();
}

void Stream::prepareToDestroy() const {
  wait();
  ++*revision;
}

Block Stream::allocate(size_t size) const {
  requireNoCapture();
  return context.allocate(size, [queue = stream, counter = revision] {
    driver().cuStreamSynchronize.unchecked(queue);
    ++*counter;
  });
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

void Stream::copyIn(void *data, const void *host, size_t size) const {
  requireNoCapture();
  ContextGuard contextGuard = enter();
  ring.upload({data, host, size});
}

void Stream::copyOut(void *host, const void *data, size_t size) const {
  copyOut(std::array{Copy{host, data, size}});
}

void Stream::copyOut(std::span<const Copy> copies) const {
  requireNoCapture();
  ContextGuard contextGuard = enter();
  ring.download(copies);
}

void Stream::copyWithin(void *to, const void *from, size_t size) const {
  ContextGuard contextGuard = enter();
  driver().cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), size, CUstream(stream));
}

void *Stream::grow(Block &block, size_t size) const {
  if (size > block.getSize()) {
    requireNoCapture();
    // A size that creeps up, as it does while decoding, must not allocate in each run.
    constexpr size_t maxRoom = size_t(16) << 20;
    size_t room = block.getData() ? std::min(size, maxRoom) : 0;
    block = {};
    block = allocate(size + room);
  }
  return block.getData();
}

/// In the thread-local mode, another thread's calls neither fail nor spoil the capture. This
/// thread's are still checked, so a library that allocates cannot leave a broken graph.
Owned<CUgraphExec> Stream::capture(const std::function<bool()> &queue) {
  std::shared_lock lock(captureMutex);
  if (driver().cuStreamBeginCapture.unchecked(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) !=
      CUDA_SUCCESS)
    return {};
  isCapturing = true;
  bool isQueued = false;
  ignoreFailure([&] { isQueued = queue(); });
  isCapturing = false;
  CUgraph graph = nullptr;
  Owned<CUgraphExec> executable;
  if (driver().cuStreamEndCapture.unchecked(stream, &graph) == CUDA_SUCCESS && isQueued)
    ignoreFailure([&] {
      executable = {driver().cuGraphInstantiateWithFlags, driver().cuGraphExecDestroy, graph, 0ULL};
    });
  if (graph)
    driver().cuGraphDestroy.unchecked(graph);
  return executable;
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
  driver().cuDeviceGetName(name.data(), int(name.size()), context.getDevice());
  return name.data();
}

CUuuid Stream::getGpuId() const {
  CUuuid id = {};
  driver().cuDeviceGetUuid(&id, context.getDevice());
  return id;
}

} // namespace dropforge::runtime::cuda
