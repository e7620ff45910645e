// Admission control: decides which of a session's callers run now, and which wait.

#ifndef DROPFORGE_RUNTIME_EXECUTION_RUNQUEUE_H
#define DROPFORGE_RUNTIME_EXECUTION_RUNQUEUE_H

#include "runtime/Cancellation.h"
#include "runtime/Execution/Doorbell.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <vector>

namespace dropforge::runtime {

/// More runs than cores finish no sooner. They evict each other's cache, each needs an arena, and
/// the longest are slowed most. So the excess callers wait, in the order of their arrival.
class RunQueue {
  using Clock = std::chrono::steady_clock;

public:
  struct Limit {
    size_t runs;
    /// If false, the limit is exceeded for runs that are too short to be worth queueing, and when
    /// long runs have held up the queue.
    bool isStrict;
  };

  /// The right to run, for as long as it lives.
  class Turn {
  public:
    /// Waits for the turn. Fails if the run is cancelled meanwhile.
    Turn(RunQueue &queue, Limit limit, Cancellation &cancellation)
        : queue(queue), start(queue.enter(limit, cancellation)) {}
    Turn(const Turn &) = delete;
    ~Turn() { queue.leave(start); }

  private:
    RunQueue &queue;
    Clock::time_point start;
  };

private:
  /// Returns the time at which the run starts.
  Clock::time_point enter(Limit limit, Cancellation &cancellation);
  void leave(Clock::time_point start);
  bool hasRoom(Limit limit) const;
  void waitInLine(std::unique_lock<std::mutex> &lock, Limit limit, Cancellation &cancellation);

  std::mutex mutex;
  size_t running = 0;
  /// Each is notified when it becomes the first, and then waits for the `doorbell`.
  std::vector<std::condition_variable *> waiters;
  std::optional<Doorbell> doorbell; ///< Is made for the first caller that has to wait.
  Clock::time_point lastStart;
  /// A moving average. It starts long, so that a first burst of callers is queued.
  Clock::duration typicalRunTime = std::chrono::milliseconds(10);
};

} // namespace dropforge::runtime

#endif
