#include "runtime/CPU/Team.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace dropforge::runtime {
namespace {

/// How long a helper spins before it sleeps. That is longer than the gaps between launches, and
/// between runs in a tight loop.
constexpr std::chrono::microseconds spinTime(1000);

/// Tells the core that this is a spin loop.
void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Spins until `isDone`, or gives up after `spinTime`. It yields now and then, in case the thread
/// that it waits for needs this core.
bool spinUntil(auto isDone) {
  auto deadline = std::chrono::steady_clock::now() + spinTime;
  do {
    for (int spins = 0; spins < 256; ++spins) {
      if (isDone())
        return true;
      relax();
    }
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

} // namespace

void Team::run(int64_t taskCount, Work work, void *context, std::span<const char> upcoming) {
  size_t seats = getSize();
  if (taskCount == 1 || seats == 1) {
    for (int64_t task = 0; task < taskCount; ++task)
      work(context, task);
    return;
  }
  currentWork = work;
  currentContext = context;
  shareCount.store(seats, std::memory_order_relaxed);
  upcomingStart.store(uintptr_t(upcoming.data()), std::memory_order_relaxed);
  upcomingBytes.store(upcoming.size(), std::memory_order_relaxed);
  for (int64_t first = 0; first < taskCount; first += UINT32_MAX)
    runBatch(first, uint32_t(std::min<int64_t>(taskCount - first, UINT32_MAX)));
}

void Team::prefetchUntil(size_t seat, auto isDone) const {
  // The limit leaves most of the second-level cache to what the thread has just computed.
  constexpr size_t limit = 256 << 10;
  size_t share =
      upcomingBytes.load(std::memory_order_relaxed) / shareCount.load(std::memory_order_relaxed);
  uintptr_t start = upcomingStart.load(std::memory_order_relaxed) + seat * share;
  for (size_t offset = 0; offset < std::min(share, limit) && !isDone(); offset += cacheLine)
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address need not lie in any object.
    __builtin_prefetch(reinterpret_cast<const void *>(start + offset), /*rw=*/0, /*locality=*/2);
}

void Team::runBatch(int64_t first, uint32_t count) {
  firstTask = first;
  unfinished.store(count, std::memory_order_relaxed);
  size_t seats = shareCount.load(std::memory_order_relaxed);
  auto getStart = [&](uint64_t seat) { return uint32_t((seat * count + seats - 1) / seats); };
  for (size_t seat = 0; seat < seats; ++seat)
    shares[seat].tasks.store({getStart(seat), getStart(seat + 1)}, std::memory_order_release);
  alertHelpers();

  runTasks(0);
  auto isFinished = [&] { return unfinished.load(std::memory_order_acquire) == 0; };
  prefetchUntil(0, isFinished);
  while (!spinUntil(isFinished)) {
  }
}

void Team::runTasks(size_t seat) {
  uint32_t finished = 0;
  size_t seats = shareCount.load(std::memory_order_relaxed);
  for (size_t distance = 0; distance < seats; ++distance) {
    std::atomic<Range> &tasks = shares[(seat + distance) % seats].tasks;
    for (Range left = tasks.load(std::memory_order_relaxed); left.begin < left.end;) {
      Range rest = left;
      uint32_t task = distance == 0 ? rest.begin++ : --rest.end;
      if (!tasks.compare_exchange_weak(left, rest, std::memory_order_acquire))
        continue;
      currentWork(currentContext, firstTask + task);
      ++finished;
      left = rest;
    }
  }
  if (finished > 0)
    unfinished.fetch_sub(finished, std::memory_order_release);
}

void Team::help(const std::function<size_t()> &getSeat) {
  // The generation is read first, so an alert that follows a change of seat is never missed.
  while (true) {
    uint32_t seen = generation;
    size_t seat = getSeat();
    if (seat == 0)
      return;
    runTasks(seat);
    auto isAlerted = [&] { return generation != seen; };
    prefetchUntil(seat, isAlerted);
    if (!spinUntil(isAlerted))
      generation.wait(seen);
  }
}

void Team::alertHelpers() {
  ++generation;
  generation.notify_all();
}

} // namespace dropforge::runtime
