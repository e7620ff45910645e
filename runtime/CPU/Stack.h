// Stacks that are large enough for kernels. A kernel keeps megabytes of scratch on the stack, for
// which the calling program's thread may have no room.

#ifndef DROPFORGE_RUNTIME_CPU_STACK_H
#define DROPFORGE_RUNTIME_CPU_STACK_H

#include <functional>
#include <memory>

#include <pthread.h>

namespace dropforge::runtime {

/// A thread whose stack is large enough for any kernel, whatever the process's limits are.
class KernelThread {
public:
  explicit KernelThread(std::function<void()> work);
  void join() const { pthread_join(handle, nullptr); }

private:
  std::unique_ptr<std::function<void()>> work;
  pthread_t handle = {};
};

/// Whether the current thread has enough stack left to run any kernel.
bool hasStackForKernels();
/// Calls `work` on this thread, but on a large stack that the thread keeps for that.
void runOnSpareStack(const std::function<void()> &work);

/// Calls `work` on this thread, on a stack that has room for any kernel.
void runOnKernelStack(const auto &work) {
  if (hasStackForKernels())
    work();
  else
    runOnSpareStack(std::cref(work));
}

} // namespace dropforge::runtime

#endif
