// The threads of one session.

#ifndef DROPFORGE_RUNTIME_CPU_THREADPOOL_H
#define DROPFORGE_RUNTIME_CPU_THREADPOOL_H

#include "runtime/CPU/Stack.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace dropforge::runtime {

/// Each thread starts on its own contiguous share of a job's tasks, which keeps its cache useful,
/// and then takes from the far end of the others'. Nobody waits for a thread that has not taken a
/// task, so a descheduled thread, or one lost in a fork, only slows the job down.
class ThreadPool {
public:
  /// The caller of `run` counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int getSize() const { return int(shares.size()); }

  using Work = void (*)(void *context, int64_t task);
  void run(int64_t taskCount, Work work, void *context);

private:
  static constexpr size_t cacheLine = 64;

  struct alignas(8) Range {
    uint32_t begin, end;
  };
  struct alignas(cacheLine) Share {
    std::atomic<Range> tasks = Range{0, 0};
  };

  void runBatch(int64_t first, uint32_t count);
  void help(size_t self);
  void serve(size_t self);
  void stop();

  std::vector<Share> shares;
  std::vector<KernelThread> workers;
  int creator;

  // A worker reads these only while it holds a task, which keeps the job from ending.
  Work currentWork = nullptr;
  void *currentContext = nullptr;
  int64_t firstTask = 0;

  alignas(cacheLine) std::atomic<uint32_t> generation = 0;
  std::atomic<bool> isStopping = false;
  alignas(cacheLine) std::atomic<uint32_t> unfinished = 0;
};

} // namespace dropforge::runtime

#endif
