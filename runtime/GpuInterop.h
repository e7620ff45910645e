// How a session shares tensors on a GPU with the calling program.
//
// A session has a stream of its own, since the default stream cannot be captured, and since its
// runs share an arena. Two events put a run in the order of the caller's stream, and the host waits
// for neither:
//
//     the caller's stream    --writes the inputs--+              +--reads the outputs-->
//                                        `follow` |              | `signal`
//     the session's stream                        +---the run----+

#ifndef DROPFORGE_RUNTIME_GPUINTEROP_H
#define DROPFORGE_RUNTIME_GPUINTEROP_H

#include "runtime/Memory.h"
#include "runtime/Tensor.h"

namespace dropforge::runtime {

/// A caller's `CUstream`, with one value for all default streams.
class CallerStream {
public:
  /// 0 is the default stream, 1 the legacy one, and 2 that of the thread. Work in the legacy stream
  /// is ordered against that in every thread's, so it can stand for them all.
  explicit CallerStream(void *stream = nullptr)
      : handle(std::max(reinterpret_cast<uintptr_t>(stream), uintptr_t(1))) {
    if (handle == 2)
      handle = 1;
  }

  uintptr_t handle;
};

/// The outputs that a caller has taken keep this alive after their session is gone.
class GpuInterop {
public:
  virtual ~GpuInterop() = default;

  /// The GPU's index among the visible ones.
  virtual int getGpu() const = 0;
  /// Fails unless the tensor is in the memory that it claims. `role` is "input" or "output".
  virtual void checkMemory(const Tensor &tensor, const char *role) const = 0;
  /// Makes the session's later work wait for what is queued in `stream`.
  virtual void follow(CallerStream stream) = 0;
  /// Marks the end of a run, and makes later work in `stream` wait for it.
  virtual void signal(CallerStream stream) = 0;

  // Any thread may call these, even during a run.

  /// Memory for an output, which may outlive the session.
  virtual Block allocate(size_t size) const = 0;
  /// Makes later work in `stream` wait for the last run that has signalled.
  virtual void publishTo(CallerStream stream) const = 0;
  /// Waits for the last run that has signalled, and copies to the host.
  virtual void read(void *host, const void *data, size_t size) const = 0;
};

} // namespace dropforge::runtime

#endif
