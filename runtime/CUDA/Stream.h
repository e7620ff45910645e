// One session's CUDA stream, with its memory operations and the libraries' handles.

#ifndef DROPFORGE_RUNTIME_CUDA_STREAM_H
#define DROPFORGE_RUNTIME_CUDA_STREAM_H

#include "runtime/CUDA/PinnedRing.h"
#include "runtime/Device.h"

#include <string>

namespace dropforge::runtime::cuda {

/// A stream in the primary context of one GPU. Operations are asynchronous unless they say so.
class Stream {
public:
  /// `gpu` is as in `DeviceOptions`. Leaves that GPU's context current.
  explicit Stream(int gpu);

  /// Makes the stream's context current, as launches and library calls need. The stream's own
  /// memory operations do that themselves.
  [[nodiscard]] ContextGuard enter() const { return ContextGuard(context); }
  const Context &getContext() const { return context; }
  void wait() const;

  /// Freeing the block first waits for the stream, whose queued work may still use it.
  Block allocate(size_t size) const;
  void clear(void *data, size_t size) const;
  void fill(void *data, uint32_t value, size_t count) const;
  void copyWithin(void *to, const void *from, size_t size) const;
  /// Copies from the host, whose bytes may be reused once this returns.
  void copyIn(void *data, const void *host, size_t size) const;
  /// Copies to the host, and waits.
  void copyOut(void *host, const void *data, size_t size) const;
  void copyOut(std::span<const Copy> copies) const;

  /// Makes `block` at least `size` bytes large, and returns its address. It may lose its contents.
  void *grow(Block &block, size_t size) const;
  /// Scratch for one library call. The next call may overwrite it.
  void *getWorkspace(size_t size) { return grow(workspace, size); }

  /// Records the work that `queue` queues, in place of running it. Returns null if `queue` returns
  /// false, or if the driver cannot make a graph of it. Meanwhile, waiting, allocating and copying
  /// to or from the host all fail.
  Owned<CUgraphExec> capture(const std::function<bool()> &queue);
  /// Changes whenever something is destroyed that a captured graph may refer to.
  uint64_t getRevision() const { return *revision; }
  /// Call this before destroying what queued work or a graph may use, such as a library's plan.
  /// Freeing one of the stream's blocks does the same.
  void prepareToDestroy() const;

  operator CUstream() const { return stream; }
  /// The first call loads cuDNN.
  cudnnHandle_t getCudnn();
  /// The first call loads cuBLASLt.
  cublasLtHandle_t getCublasLt();

  std::string getGpuName() const;
  CUuuid getGpuId() const;
  int getArchitecture() const { return findArchitecture(context.getDevice()); }

private:
  void requireNoCapture() const;

  Context context;
  Owned<CUstream> stream;
  mutable PinnedRing ring;
  /// Is shared with the blocks, one of which may outlive the stream after a rank's timeout.
  std::shared_ptr<std::atomic<uint64_t>> revision = std::make_shared<std::atomic<uint64_t>>();
  bool isCapturing = false;
  Owned<cudnnHandle_t> cudnnHandle;
  Owned<cublasLtHandle_t> cublasLtHandle;
  Block workspace;
};

/// The stream of a device from `openGpu`.
const Stream &getStream(const Device &gpu);

} // namespace dropforge::runtime::cuda

#endif
