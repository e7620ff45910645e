// One session's queue of work on the GPU, and the handles that are bound to it.

#ifndef DROPFORGE_RUNTIME_CUDA_STREAM_H
#define DROPFORGE_RUNTIME_CUDA_STREAM_H

#include "runtime/CUDA/Libraries.h"
#include "runtime/Device.h"

#include <string>

namespace dropforge::runtime::cuda {

/// Owns what `create` writes to its first argument, and gives it to `destroy`.
template <typename Handle>
class Owned {
public:
  Owned() = default;
  template <typename Create, typename... Arguments>
  Owned(const Create &create, const auto &destroy, Arguments... arguments) {
    Handle created = nullptr;
    create(&created, arguments...);
    handle.reset(created, destroy.unchecked);
  }

  operator Handle() const { return handle.get(); }

private:
  std::shared_ptr<std::remove_pointer_t<Handle>> handle;
};

/// Gives the thread its context back, since that also chooses the GPU for the caller's own work.
class ContextKeeper {
public:
  ContextKeeper() { driver().cuCtxGetCurrent.unchecked(&previous); }
  /// Makes `context` current until then.
  explicit ContextKeeper(CUcontext context) : ContextKeeper() { driver().cuCtxSetCurrent(context); }
  ContextKeeper(const ContextKeeper &) = delete;
  ~ContextKeeper() { driver().cuCtxSetCurrent.unchecked(previous); }

private:
  CUcontext previous = nullptr;
};

/// Such as 90.
int findArchitecture(CUdevice device);

class Stream {
public:
  /// `gpu` is as in `Hardware`. It leaves its context current.
  explicit Stream(int gpu);

  /// Libraries and kernels need its context. Its own copies and allocations see to that.
  [[nodiscard]] ContextKeeper enter() const { return ContextKeeper(context); }
  CUcontext getContext() const { return context; }
  void wait() const { driver().cuStreamSynchronize(stream); }

  Block allocate(size_t size) const;
  void clear(void *data, size_t size) const;
  void fill(void *data, uint32_t value, size_t count) const;
  void copyWithin(void *to, const void *from, size_t size) const;
  /// These two wait, so the host's bytes are free when they return.
  void copyIn(void *data, const void *host, size_t size) const;
  void copyOut(void *host, const void *data, size_t size) const;

  /// Makes `block` at least that large. It may lose its contents.
  void *grow(Block &block, size_t size) const;
  /// Scratch for one library call. The next call may overwrite it.
  void *getWorkspace(size_t size) { return grow(workspace, size); }

  operator CUstream() const { return stream; }
  cudnnHandle_t getCudnn();
  cublasLtHandle_t getCublasLt();

  std::string getGpuName() const;
  CUuuid getGpuId() const;
  int getArchitecture() const { return findArchitecture(device); }

private:
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::shared_ptr<void> retainedContext;
  Owned<CUstream> stream;
  Owned<cudnnHandle_t> cudnnHandle;
  Owned<cublasLtHandle_t> cublasLtHandle;
  Block workspace;
};

/// Of a device that `openCuda` gave.
const Stream &getStream(const Device &gpu);

} // namespace dropforge::runtime::cuda

#endif
