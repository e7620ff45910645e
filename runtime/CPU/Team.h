// The threads that work on one run, and how they share out the tasks of each launch.

#ifndef DROPFORGE_RUNTIME_CPU_TEAM_H
#define DROPFORGE_RUNTIME_CPU_TEAM_H

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace dropforge::runtime {

/// The leader runs the module's host code, and has seat 0. Helpers may come and go at any time.
///
/// Each thread starts on its own contiguous share of a launch's tasks, which keeps its cache
/// useful, and then steals from the far end of the other shares. A launch never waits for a thread
/// that has not taken a task, so a seat that is empty, or whose thread is descheduled, only slows
/// it down.
class Team {
public:
  explicit Team(size_t seats) : shares(seats) {}

  /// The number of seats among which later launches divide their tasks.
  size_t getSize() const { return size.load(std::memory_order_relaxed); }
  void setSize(size_t seats) { size.store(seats, std::memory_order_relaxed); }

  using Work = void (*)(void *context, int64_t task);
  /// For the leader. Calls `work` for tasks 0 to `taskCount` - 1, and returns once all are done.
  /// `upcoming` is memory that a later launch will probably read, in the order of its tasks. A
  /// thread that has to wait prefetches its share of that.
  void run(int64_t taskCount, Work work, void *context, std::span<const char> upcoming);

  /// For a helper. Runs the tasks of each launch, for as long as `getSeat` does not return 0.
  void help(const std::function<size_t()> &getSeat);
  /// Makes each helper call its `getSeat` again.
  void alertHelpers();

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
  /// Runs the tasks of the seat's share, and then steals until none is left.
  void runTasks(size_t seat);
  /// Prefetches the start of the seat's share of the upcoming memory, until `isDone`.
  void prefetchUntil(size_t seat, auto isDone) const;

  std::vector<Share> shares;
  std::atomic<size_t> size = 1;

  // A helper reads these only while it holds a task, which keeps the launch from ending.
  Work currentWork = nullptr;
  void *currentContext = nullptr;
  int64_t firstTask = 0;
  // A helper may see these three from different launches. It then prefetches the wrong memory, or
  // leaves some shares to the others.
  std::atomic<size_t> shareCount = 1;
  std::atomic<uintptr_t> upcomingStart = 0;
  std::atomic<size_t> upcomingBytes = 0;

  /// Is incremented for each batch, which wakes the helpers.
  alignas(cacheLine) std::atomic<uint32_t> generation = 0;
  alignas(cacheLine) std::atomic<uint32_t> unfinished = 0;
};

} // namespace dropforge::runtime

#endif
