// One session's CUDA stream, with its memory operations and the libraries' handles.

#ifndef DROPFORGE_RUNTIME_CUDA_STREAM_H
#define DROPFORGE_RUNTIME_CUDA_STREAM_H

#include "runtime/CUDA/Libraries.h"
#include "runtime/Device.h"

#include <string>

namespace dropforge::runtime::cuda {

/// Shared ownership of a library's handle. `create` writes the handle to its first argument, and
/// `destroy` gets it once the last copy is gone.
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

/// Restores the thread's current CUDA context at the end of a scope. The context also selects the
/// GPU for the calling program's own work, so the runtime must not leave it changed.
class ContextGuard {
public:
  ContextGuard() { cuda.cuCtxGetCurrent.unchecked(&previous); }
  /// Also makes `context` current until the end of the scope.
  explicit ContextGuard(CUcontext context) : ContextGuard() { cuda.cuCtxSetCurrent(context); }
  ContextGuard(const ContextGuard &) = delete;
  ~ContextGuard() { cuda.cuCtxSetCurrent.unchecked(previous); }

private:
  const Driver &cuda = driver();
  CUcontext previous = nullptr;
};

/// A GPU's compute capability, such as 90 for sm_90.
int findArchitecture(CUdevice device);

/// A stream in the primary context of one GPU. Operations are asynchronous unless they say so.
class Stream {
public:
  /// `gpu` is as in `DeviceOptions`. Leaves that GPU's context current.
  explicit Stream(int gpu);

  /// Makes the stream's context current, as launches and library calls need. The stream's own
  /// memory operations do that themselves.
  [[nodiscard]] ContextGuard enter() const { return ContextGuard(context); }
  CUcontext getContext() const { return context; }
  void wait() const { driver().cuStreamSynchronize(stream); }

  /// Freeing the block first waits for the stream, whose queued work may still use it.
  Block allocate(size_t size) const;
  void clear(void *data, size_t size) const;
  void fill(void *data, uint32_t value, size_t count) const;
  void copyWithin(void *to, const void *from, size_t size) const;
  /// Copies from the host, and waits, so the host's bytes may be reused at once.
  void copyIn(void *data, const void *host, size_t size) const;
  /// Copies to the host, and waits.
  void copyOut(void *host, const void *data, size_t size) const;

  /// Makes `block` at least `size` bytes large, and returns its address. It may lose its contents.
  void *grow(Block &block, size_t size) const;
  /// Scratch for one library call. The next call may overwrite it.
  void *getWorkspace(size_t size) { return grow(workspace, size); }

  operator CUstream() const { return stream; }
  /// The first call loads cuDNN.
  cudnnHandle_t getCudnn();
  /// The first call loads cuBLASLt.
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

/// The stream of a device from `openGpu`.
const Stream &getStream(const Device &gpu);

} // namespace dropforge::runtime::cuda

#endif
