#include "runtime/CPU/ThreadPool.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include <unistd.h>

namespace dropforge::runtime {
namespace {

/// How long a worker spins before it sleeps. That is longer than the gaps between launches, and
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

ThreadPool::ThreadPool(int threads) : shares(threads), creatorPid(getpid()) {
  workers.reserve(threads);
  try {
    for (size_t self = 1; self < shares.size(); ++self)
      workers.emplace_back([this, self] { runWorker(self); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::ThreadPool(int threads, DfParallel parallel)
    : shares(threads), parallel(parallel), creatorPid(getpid()) {}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::runWithBorrowedWorkers(const std::function<void()> &body) {
  std::atomic<size_t> joined = 0;
  std::exception_ptr failure;
  auto work = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) {
      // The share of a thread that cannot help is stolen by the others.
      if (size_t self = ++joined; self < shares.size() && hasStackForKernels())
        runWorker(self);
      return;
    }
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    releaseWorkers();
  };
  isStopping = false;
  parallel([](void *own) { (*static_cast<decltype(work) *>(own))(); }, &work, shares.size(), 0);
  if (failure)
    std::rethrow_exception(failure);
}

void ThreadPool::releaseWorkers() {
  isStopping = true;
  ++generation;
  generation.notify_all();
}

void ThreadPool::stop() {
  releaseWorkers();
  if (getpid() == creatorPid) // A forked child has the handles, but not the threads.
    for (const KernelThread &worker : workers)
      worker.join();
}

void ThreadPool::run(int64_t taskCount, Work work, void *context, std::span<const char> upcoming) {
  if (taskCount == 1 || shares.size() == 1) {
    for (int64_t task = 0; task < taskCount; ++task)
      work(context, task);
    return;
  }
  currentWork = work;
  currentContext = context;
  upcomingStart.store(uintptr_t(upcoming.data()), std::memory_order_relaxed);
  upcomingBytes.store(upcoming.size(), std::memory_order_relaxed);
  for (int64_t first = 0; first < taskCount; first += UINT32_MAX)
    runBatch(first, uint32_t(std::min<int64_t>(taskCount - first, UINT32_MAX)));
}

void ThreadPool::prefetchUntil(size_t self, auto isDone) const {
  // The limit leaves most of the second-level cache to what the thread has just computed.
  constexpr size_t limit = 256 << 10;
  size_t share = upcomingBytes.load(std::memory_order_relaxed) / shares.size();
  uintptr_t start = upcomingStart.load(std::memory_order_relaxed) + self * share;
  for (size_t offset = 0; offset < std::min(share, limit) && !isDone(); offset += cacheLine)
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address need not lie in any object.
    __builtin_prefetch(reinterpret_cast<const void *>(start + offset), /*rw=*/0, /*locality=*/2);
}

void ThreadPool::runBatch(int64_t first, uint32_t count) {
  firstTask = first;
  unfinished.store(count, std::memory_order_relaxed);
  auto getStart = [&](uint64_t thread) {
    return uint32_t((thread * count + shares.size() - 1) / shares.size());
  };
  for (size_t thread = 0; thread < shares.size(); ++thread)
    shares[thread].tasks.store({getStart(thread), getStart(thread + 1)}, std::memory_order_release);
  ++generation;
  generation.notify_all();

  runTasks(0);
  auto isFinished = [&] { return unfinished.load(std::memory_order_acquire) == 0; };
  prefetchUntil(0, isFinished);
  while (!spinUntil(isFinished)) {
  }
}

void ThreadPool::runTasks(size_t self) {
  uint32_t finished = 0;
  for (size_t distance = 0; distance < shares.size(); ++distance) {
    std::atomic<Range> &tasks = shares[(self + distance) % shares.size()].tasks;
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

void ThreadPool::runWorker(size_t self) {
  for (uint32_t seen = 0; !isStopping; runTasks(self)) {
    auto hasWork = [&] { return generation != seen; };
    prefetchUntil(self, hasWork);
    if (!spinUntil(hasWork))
      generation.wait(seen);
    seen = generation;
  }
}

} // namespace dropforge::runtime
