#include "runtime/Execution/RunQueue.h"

namespace dropforge::runtime {

using namespace std::chrono_literals;

/// Waking a waiter takes tens of microseconds, which would be a large part of a run under this.
constexpr auto shortRunTime = 500us;
/// The longest that the queue stands still, so that no run is stuck behind endless ones.
constexpr auto patience = 100ms;
/// How often a waiter looks at the clock and at its cancellation.
constexpr auto pollInterval = 20ms;

bool RunQueue::hasRoom(Limit limit) const {
  return running < limit.runs || (!limit.isStrict && (typicalRunTime < shortRunTime ||
                                                      Clock::now() > lastStart + patience));
}

RunQueue::Clock::time_point RunQueue::enter(Limit limit, Cancellation &cancellation) {
  cancellation.check();
  std::unique_lock lock(mutex);
  if (!waiters.empty() || !hasRoom(limit))
    waitInLine(lock, limit, cancellation);
  ++running;
  return lastStart = Clock::now();
}

void RunQueue::waitInLine(std::unique_lock<std::mutex> &lock, Limit limit,
                          Cancellation &cancellation) {
  if (!doorbell)
    doorbell.emplace();
  std::condition_variable wakeup;
  waiters.push_back(&wakeup);
  while (!cancellation.isRequested() && (waiters.front() != &wakeup || !hasRoom(limit))) {
    bool isFirst = waiters.front() == &wakeup;
    if (!isFirst && wakeup.wait_for(lock, pollInterval) == std::cv_status::no_timeout)
      continue;
    lock.unlock(); // The poll runs the caller's code.
    if (!isFirst || !doorbell->wait(pollInterval))
      cancellation.poll();
    lock.lock();
  }
  std::erase(waiters, &wakeup);
  if (!waiters.empty())
    waiters.front()->notify_one();
  if (cancellation.isRequested())
    cancellation.check();
}

void RunQueue::leave(Clock::time_point start) {
  std::unique_lock lock(mutex);
  --running;
  typicalRunTime += (Clock::now() - start - typicalRunTime) / 8;
  const Doorbell *waiter = doorbell && !waiters.empty() ? &*doorbell : nullptr;
  lock.unlock(); // The woken thread may run at once, and needs the mutex.
  if (waiter)
    waiter->ring();
}

} // namespace dropforge::runtime
