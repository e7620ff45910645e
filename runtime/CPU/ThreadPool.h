// A session's worker threads, which it deals out to the runs that are in progress.

#ifndef DROPFORGE_RUNTIME_CPU_THREADPOOL_H
#define DROPFORGE_RUNTIME_CPU_THREADPOOL_H

#include "dropforge/runtime.h"
#include "runtime/CPU/Stack.h"
#include "runtime/CPU/Team.h"

#include <chrono>
#include <deque>
#include <mutex>

namespace dropforge::runtime {

/// Each run's caller leads a `Team`, and the workers are divided evenly among the teams. Callers
/// and workers together never outnumber the cores, so when the callers alone fill those, each run
/// has one thread and no barriers.
class ThreadPool {
public:
  /// A run has up to `threads`, of which its caller is one. With `parallel`, the pool has no
  /// workers, and each run borrows the program's.
  ThreadPool(int threads, DfParallel parallel);
  ~ThreadPool();

  /// Calls `body` with a team for it to lead, on a stack that is large enough for any kernel.
  void lead(const std::function<void(Team &)> &body);
  /// A leader calls this before each launch, and so gets the workers of runs that have ended.
  void adoptIdleWorkers();

private:
  using Clock = std::chrono::steady_clock;

  /// Where a worker belongs.
  struct Post {
    /// Null while the worker has no team. It then sleeps until `changes` changes.
    std::atomic<Team *> team = nullptr;
    std::atomic<size_t> seat = 0;
    std::atomic<uint32_t> changes = 0;
  };

  Team &startTeam();
  void endTeam(Team &team);
  /// Divides the workers among the busy teams. The caller holds `mutex`.
  void dealWorkers();
  static void moveWorker(Post &post, Team *team, size_t seat);
  void runWorker(Post &post) const;
  void leadBorrowedWorkers(Team &team, const std::function<void(Team &)> &body) const;
  void stop();

  size_t threads;
  /// How many callers and workers may be busy before workers are withheld.
  size_t budget;
  DfParallel parallel;
  std::vector<Post> posts;
  std::vector<KernelThread> workers;
  std::atomic<bool> isStopping = false;

  std::mutex mutex;
  /// A team is never destroyed before the pool, since a worker may still be looking at it.
  std::deque<Team> teams;
  std::vector<Team *> busyTeams, idleTeams;
  /// When the workers of an ended run go to the other runs.
  std::atomic<Clock::time_point> nextDeal = Clock::time_point::max();
};

} // namespace dropforge::runtime

#endif
