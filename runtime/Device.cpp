// The CPU as a device, and the choice between devices.

#include "runtime/Device.h"

#include "runtime/CPU/Cores.h"
#include "runtime/CPU/ThreadPool.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <mutex>
#include <thread>

namespace dropforge::runtime {
namespace {

class Cpu : public Device {
public:
  Cpu(const Module &module, int threadCount)
      : weights(module.getWeights(0)), threads(threadCount) {}

  bool isHost() const override { return true; }
  int getThreadCount() const override { return threads.getSize(); }
  const char *getWeights() const override { return weights; }

  Block allocate(size_t size) override { return Block(size); }
  void clear(void *data, size_t size) override { std::fill_n(static_cast<char *>(data), size, 0); }
  void copyIn(void *data, const void *host, size_t size) override {
    std::copy_n(static_cast<const char *>(host), size, static_cast<char *>(data));
  }
  void copyOut(void *host, const void *data, size_t size) override { copyIn(host, data, size); }
  void copyWithin(void *to, const void *from, size_t size) override { copyIn(to, from, size); }

  void run(const DfEntryPoint &entry, const DfCall &call, const DfKey &) override {
    fault.reset();
    if (hasStackForKernels())
      entry.run(&call);
    else
      KernelThread([&] { entry.run(&call); }).join();
  }

  std::optional<Fault> findFault() override { return fault; }

  bool launch(const DfCall &call, int64_t index, DfTask task, void *const *buffers,
              int64_t count) override {
    auto runTask = [&, caller = std::this_thread::get_id()](int64_t number) {
      if (observer && std::this_thread::get_id() == caller)
        observer->betweenTasks();
      DfFault found = {};
      task(call.symbols, buffers, number, &found);
      if (found.check == 0)
        return;
      // The lowest task wins, so that the message does not depend on timing.
      std::scoped_lock lock(faultMutex);
      if (!fault || number < faultyTask) {
        fault = {found, index};
        faultyTask = number;
      }
    };

    threads.run(
        count,
        [](void *work, int64_t number) { (*static_cast<decltype(runTask) *>(work))(number); },
        &runTask);
    return !fault;
  }

private:
  const char *weights;
  ThreadPool threads;
  std::mutex faultMutex;
  std::optional<Fault> fault;
  int64_t faultyTask = 0;
};

} // namespace

std::unique_ptr<Device> Device::open(const Module &module, const Hardware &hardware) {
  constexpr int mostThreads = 4096;
  int threads = hardware.threads;
  if (threads < 0 || threads > mostThreads)
    fail(DF_INVALID_ARGUMENT, "the number of threads must be in [0, ", mostThreads, "], but is ",
         threads);
  if (module.getInfo().target == std::string_view("cpu"))
    return std::make_unique<Cpu>(module, threads > 0 ? threads : countUsableCores());
  if constexpr (DROPFORGE_CUDA)
    return openCuda(module, hardware.gpu);
  fail(DF_DEVICE_FAILED, "the module is for cuda, but this runtime was built without the headers "
                         "of CUDA 13 and cuDNN 9");
}

} // namespace dropforge::runtime
