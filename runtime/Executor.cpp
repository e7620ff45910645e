#include "runtime/Executor.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <bit>
#include <chrono>

namespace dropforge::runtime {

static int resolveThreadCount(int requested) {
  constexpr int mostThreads = 4096;
  if (requested < 0 || requested > mostThreads)
    fail(DF_INVALID_ARGUMENT, "the number of threads must be in [0, ", mostThreads, "], but is ",
         requested);
  return requested > 0 ? requested : countUsableCores();
}

Executor::Executor(std::shared_ptr<const Module> loaded, int threadCount)
    : module(std::move(loaded)), threads(resolveThreadCount(threadCount)) {
  const DfDescriptor &descriptor = module->getDescriptor();
  for (const DfLaunchInfo *info : std::span(descriptor.launches, descriptor.launch_count))
    profile.push_back({info->kernel, info->nodes, 0});
  for (const DfVariableInfo *variable : module->getStoredVariables())
    state[DF_VALUE].push_back(
        const_cast<char *>(module->getWeights(variable->stored->default_offset)));
}

void Executor::reserveArena(size_t bytes) {
  if (bytes > arena.getSize()) {
    arena = Block(0); // Frees the old one first.
    arena = Block(bytes);
  }
}

void Executor::run(const DfEntryPoint &entry, const Arguments &arguments, void *const *outputs,
                   const DfKey &key) {
  static constexpr DfServices services = {launch};
  std::array<void *const *, roleCount> roles = {};
  std::ranges::transform(state, roles.begin(), [](auto &addresses) { return addresses.data(); });
  DfCall call = {.services = &services,
                 .context = this,
                 .symbols = arguments.getSymbols(),
                 .inputs = arguments.getData(),
                 .outputs = outputs,
                 .arena = arena.getData(),
                 .weights = module->getDescriptor().weights,
                 .key = &key,
                 .state = roles.data()};
  fault.reset();
  entry.run(&call);
  if (fault)
    reportFault(*fault, arguments);
}

void Executor::launch(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                      int64_t count) {
  auto &self = *static_cast<Executor *>(call->context);
  if (self.fault)
    return;
  auto runTask = [&](int64_t number) {
    DfFault found = {};
    task(call->symbols, buffers, number, &found);
    if (found.check == 0)
      return;
    // The lowest task wins, so that the message does not depend on timing.
    std::scoped_lock lock(self.faultMutex);
    if (!self.fault || number < self.fault->task)
      self.fault = {found, index, number};
  };

  using Clock = std::chrono::steady_clock;
  Clock::time_point start = self.isProfiling ? Clock::now() : Clock::time_point();
  self.threads.run(
      count, [](void *work, int64_t number) { (*static_cast<decltype(runTask) *>(work))(number); },
      &runTask);
  if (self.isProfiling)
    self.profile[index].seconds += std::chrono::duration<double>(Clock::now() - start).count();
}

void Executor::reportFault(const Fault &first, const Arguments &arguments) const {
  std::string message = module->getDescriptor().launches[first.launch]->checks[first.check - 1];
  if (constexpr std::string_view mark = "{f}"; message.ends_with(mark))
    fail(DF_RUN_FAILED, message.erase(message.size() - mark.size()),
         std::bit_cast<double>(first.value));
  if (size_t place = message.rfind("{}"); place != std::string::npos)
    message.replace(place, 2, std::to_string(first.value));
  fail(DF_RUN_FAILED, message, arguments.describeSymbols());
}

void Executor::setProfiling(bool enabled) {
  isProfiling = enabled;
  if (enabled)
    for (DfKernelProfile &kernel : profile)
      kernel.seconds = 0;
}

} // namespace dropforge::runtime
