// The work-stealing thread pool that runs the tasks of a session's kernels.

#ifndef DROPFORGE_RUNTIME_CPU_THREADPOOL_H
#define DROPFORGE_RUNTIME_CPU_THREADPOOL_H

#include "dropforge/runtime.h"
#include "runtime/CPU/Stack.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace dropforge::runtime {

/// Each thread starts on its own contiguous share of a launch's tasks, which keeps its cache
/// useful, and then steals from the far end of the other shares. A launch never waits for a thread
/// that has not taken a task, so a thread that is descheduled, or lost in a fork, only slows it
/// down.
class ThreadPool {
public:
  /// The caller of `run` counts as one of the threads.
  explicit ThreadPool(int threads);
  /// A pool with no threads of its own, which borrows the program's in `withWorkers`.
  ThreadPool(int threads, DfParallel parallel);
  ~ThreadPool();

  int getSize() const { return int(shares.size()); }

  /// Calls `body` on this thread, and has any borrowed threads serve its launches meanwhile.
  template <typename Body>
  void withWorkers(const Body &body) {
    if (parallel && getSize() > 1)
      runWithBorrowedWorkers(std::cref(body));
    else
      body();
  }

  using Work = void (*)(void *context, int64_t task);
  /// Calls `work` for tasks 0 to `taskCount` - 1, and returns once all are done. `upcoming` is
  /// memory that a later launch will probably read, in the order of its tasks. A thread that has to
  /// wait prefetches its share of that.
  void run(int64_t taskCount, Work work, void *context, std::span<const char> upcoming = {});

private:
  static constexpr size_t cacheLine = 64;

  /// The tasks of a share that no thread has taken yet. Both ends fit one atomic word.
  struct alignas(8) Range {
    uint32_t begin, end;
  };
  struct alignas(cacheLine) Share {
    std::atomic<Range> tasks = Range{0, 0};
  };

  /// Runs as many tasks as a `Range` can number.
  void runBatch(int64_t first, uint32_t count);
  /// Runs the tasks of thread `self`'s share, and then steals until none is left.
  void runTasks(size_t self);
  /// Prefetches the start of thread `self`'s share of the upcoming memory, until `isDone`.
  void prefetchUntil(size_t self, auto isDone) const;
  /// The main loop of a worker thread.
  void runWorker(size_t self);
  void runWithBorrowedWorkers(const std::function<void()> &body);
  /// Makes all workers return from `runWorker`.
  void releaseWorkers();
  void stop();

  std::vector<Share> shares;
  std::vector<KernelThread> workers;
  DfParallel parallel = nullptr;
  int creatorPid;

  // A worker reads these only while it holds a task, which keeps the launch from ending.
  Work currentWork = nullptr;
  void *currentContext = nullptr;
  int64_t firstTask = 0;
  // An idle worker may see these two from different launches, which is harmless to a prefetch.
  std::atomic<uintptr_t> upcomingStart = 0;
  std::atomic<size_t> upcomingBytes = 0;

  /// Is incremented for each batch, which wakes the workers.
  alignas(cacheLine) std::atomic<uint32_t> generation = 0;
  std::atomic<bool> isStopping = false;
  alignas(cacheLine) std::atomic<uint32_t> unfinished = 0;
};

} // namespace dropforge::runtime

#endif
