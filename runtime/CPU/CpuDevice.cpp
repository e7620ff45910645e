// The CPU as a `Device`. A launch hands its tasks to the thread pool and waits for them, so nothing
// is ever queued.

#include "runtime/Device.h"

#include "runtime/CPU/ThreadPool.h"
#include "runtime/CPU/WeightForecast.h"
#include "runtime/PerProcess.h"

#include <algorithm>
#include <mutex>
#include <thread>

namespace dropforge::runtime {
namespace {

/// What a device shares with its siblings. A forked child starts a pool of its own.
struct Threads {
  Threads(int count, DfParallel parallel) : count(count), parallel(parallel) { getPool(); }
  ThreadPool &getPool() { return pool.get(count, parallel); }

  int count;
  DfParallel parallel;
  PerProcess<ThreadPool> pool;
};

class CpuDevice : public Device {
public:
  CpuDevice(const Module &module, std::shared_ptr<Threads> threads)
      : weights(module.getWeights(0)), forecast(module), threads(std::move(threads)) {}

  std::unique_ptr<Device> openSibling(const Module &module) const override {
    return std::make_unique<CpuDevice>(module, threads);
  }

  bool isHost() const override { return true; }
  int getThreadCount() const override { return threads->count; }
  void borrowThreads(DfParallel parallel, int count) override {
    threads = std::make_shared<Threads>(count, parallel);
  }
  const char *getWeights() const override { return weights; }

  Block allocate(size_t size) override { return Block(size); }
  void clear(void *data, size_t size) override { std::fill_n(static_cast<char *>(data), size, 0); }
  void copyIn(void *data, const void *host, size_t size) override {
    std::copy_n(static_cast<const char *>(host), size, static_cast<char *>(data));
  }
  void copyOut(void *host, const void *data, size_t size) override { copyIn(host, data, size); }
  void copyWithin(void *to, const void *from, size_t size) override { copyIn(to, from, size); }
  void copyStrided(const Tensor &tensor, void *dense, Direction direction) override {
    copyOnHost(tensor, dense, direction);
  }

  void run(const Run &run) override {
    fault.reset();
    pool = &threads->getPool();
    pool->lead([&](Team &own) {
      team = &own;
      run.runHostCode();
    });
    forecast.update();
  }

  std::optional<Fault> collect(std::span<const Copy> downloads) override {
    if (!fault)
      for (auto [to, from, size] : downloads)
        copyOut(to, from, size);
    return fault;
  }

  bool launch(const DfRunContext &context, int64_t index, DfTask task, void *const *buffers,
              int64_t count) override {
    auto runTask = [&, leader = std::this_thread::get_id()](int64_t number) {
      if (observer && std::this_thread::get_id() == leader)
        observer->betweenTasks();
      if (cancellation && (std::this_thread::get_id() == leader ? cancellation->poll()
                                                                : cancellation->isRequested()))
        return;
      DfFault found = {};
      task(context.symbols, buffers, number, &found);
      if (found.check == 0)
        return;
      // The fault of the lowest task is reported, so that the message does not depend on timing.
      std::scoped_lock lock(faultMutex);
      if (!fault || number < faultyTask) {
        fault = {found, index};
        faultyTask = number;
      }
    };

    pool->adoptIdleWorkers();
    team->run(
        count,
        [](void *work, int64_t number) { (*static_cast<decltype(runTask) *>(work))(number); },
        &runTask, forecast.advance(index, buffers));
    return !fault;
  }

private:
  const char *weights;
  WeightForecast forecast;
  std::shared_ptr<Threads> threads;
  // These two are valid during a run.
  ThreadPool *pool = nullptr;
  Team *team = nullptr;
  std::mutex faultMutex;
  std::optional<Fault> fault;
  int64_t faultyTask = 0;
};

} // namespace

std::unique_ptr<Device> openCpu(const Module &module, int threads) {
  return std::make_unique<CpuDevice>(module, std::make_shared<Threads>(threads, nullptr));
}

} // namespace dropforge::runtime
