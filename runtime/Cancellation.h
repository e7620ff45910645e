// How a run learns that its caller no longer wants it.

#ifndef DROPFORGE_RUNTIME_CANCELLATION_H
#define DROPFORGE_RUNTIME_CANCELLATION_H

#include "runtime/Failure.h"

#include <atomic>

namespace dropforge::runtime {

/// Lives for one run. Once cancelled it stays so, since a kernel may have skipped tasks by then.
class Cancellation {
public:
  Cancellation(int (*isCancelled)(void *), void *context)
      : isCancelled(isCancelled), context(context) {}

  /// Asks the caller. Only the thread that leads the run may call this.
  bool poll() {
    if (isCancelled && !isRequested() && isCancelled(context))
      requested.store(true, std::memory_order_relaxed);
    return isRequested();
  }
  /// Whether a poll has returned true. Any thread may call this.
  bool isRequested() const { return requested.load(std::memory_order_relaxed); }

  /// Polls, and fails the run if it is cancelled.
  void check() {
    if (poll())
      fail(DF_CANCELLED, "the run was cancelled");
  }

private:
  int (*isCancelled)(void *);
  void *context;
  std::atomic<bool> requested = false;
};

} // namespace dropforge::runtime

#endif
