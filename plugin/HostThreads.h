// Lends the threads of ONNX Runtime's pool to a module's run, so that the plugin needs none.

#ifndef DROPFORGE_PLUGIN_HOSTTHREADS_H
#define DROPFORGE_PLUGIN_HOSTTHREADS_H

#include "plugin/Ort.h"

namespace dropforge::plugin {

/// The run that this thread has started. `DfParallel` has no argument that could carry it.
inline thread_local const OrtKernelContext *currentRun = nullptr;

/// A `DfParallel` on the pool of `currentRun`. A pool does not reveal its size, which may be 1. The
/// calls that find no thread of their own start when the run is over, and return at once.
inline void runOnHostThreads(void (*work)(void *), void *data, unsigned threads, unsigned) {
  auto call = [=] { work(data); };
  auto task = [](void *own, size_t) { (*static_cast<decltype(call) *>(own))(); };
  Ort::Status status(Ort::GetApi().KernelContext_ParallelFor(currentRun, task, threads, 0, &call));
  if (!status.IsOK())
    call();
}

} // namespace dropforge::plugin

#endif
