// A module's kernels and weights on one GPU, which all of its sessions and trainers there share.

#ifndef DROPFORGE_RUNTIME_CUDA_LOADEDMODULE_H
#define DROPFORGE_RUNTIME_CUDA_LOADEDMODULE_H

#include "runtime/CUDA/Stream.h"

namespace dropforge::runtime::cuda {

/// Has the driver compile PTX in the current context. If that fails, the message has its log.
Owned<CUmodule> loadPtx(const char *ptx);

/// Immutable. Each owner must wait for its own work, and make the context current, before it lets
/// go.
class LoadedModule {
public:
  /// Returns the copy that is on the stream's GPU already, or else makes one through that stream.
  /// Two `Module`s of one file count as the same, since the system maps that file only once.
  static std::shared_ptr<const LoadedModule> open(const DfDescriptor &descriptor,
                                                  const Stream &stream);

  const char *getWeights() const { return static_cast<const char *>(weights.getData()); }
  /// Null if the launch is a library call.
  CUfunction getKernel(int64_t launch) const { return kernels[launch]; }

private:
  LoadedModule(const DfDescriptor &descriptor, const Stream &stream);

  Owned<CUmodule> code;
  std::vector<CUfunction> kernels;
  Block weights;
};

} // namespace dropforge::runtime::cuda

#endif
