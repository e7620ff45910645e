// A GPU's primary context, and the ownership of handles and memory in it.

#ifndef DROPFORGE_RUNTIME_CUDA_CONTEXT_H
#define DROPFORGE_RUNTIME_CUDA_CONTEXT_H

#include "runtime/CUDA/Libraries.h"
#include "runtime/Memory.h"

#include <shared_mutex>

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

/// Shared ownership of a GPU's primary context, which is also the one that CUDA's runtime uses.
class Context {
public:
  /// `gpu` is as in `DeviceOptions`.
  explicit Context(int gpu);

  operator CUcontext() const { return context.get(); }
  CUdevice getDevice() const { return device; }
  /// The GPU's index among the visible ones.
  int getOrdinal() const { return ordinal; }

  /// The block keeps the context alive. `beforeFree` must wait for the work that still uses it.
  Block allocate(size_t size, std::function<void()> beforeFree) const;

private:
  int ordinal = 0;
  CUdevice device = 0;
  std::shared_ptr<CUctx_st> context;
};

CUdeviceptr allocateInCurrentContext(size_t size);

/// Waiting for a whole context fails while any of its streams is capturing a graph, and spoils the
/// capture. So each capture shares this mutex, and such a wait holds it alone.
inline std::shared_mutex captureMutex;

/// An event without timing, in the current context.
inline Owned<CUevent> makeEvent() {
  return {driver().cuEventCreate, driver().cuEventDestroy, CU_EVENT_DISABLE_TIMING};
}

/// What the driver knows of an address.
struct AddressInfo {
  /// Asks in the current context.
  explicit AddressInfo(const void *address);

  unsigned memoryType = 0; ///< A `CUmemorytype`, or 0 for pageable memory.
  unsigned isManaged = 0;
  int ordinal = 0;
};

} // namespace dropforge::runtime::cuda

#endif
