#include "runtime/Session.h"

#include "runtime/Failure.h"

#include <bit>
#include <chrono>
#include <cstring>

#include <unistd.h>

namespace dropforge::runtime {

static int resolveThreadCount(int requested) {
  constexpr int mostThreads = 4096;
  if (requested < 0 || requested > mostThreads)
    fail(DF_INVALID_ARGUMENT, "the number of threads must be in [0, ", mostThreads, "], but is ",
         requested);
  return requested > 0 ? requested : countUsableCores();
}

Session::Session(std::shared_ptr<const Module> loaded, int threadCount)
    : module(std::move(loaded)), entry(module->getForward()),
      arguments(entry, module->getDescriptor().weights), threads(resolveThreadCount(threadCount)),
      outputPool(3 * entry.output_count) {
  for (const DfTensorSpec &output : module->getOutputs())
    next.dims.resize(next.dims.size() + output.rank);
  last.dims = next.dims;
  for (const DfLaunchInfo *info : std::span(entry.launches, entry.launch_count))
    profile.push_back({info->kernel, info->nodes, 0});
  drawSeed();
}

void Session::drawSeed() {
  if (getentropy(&key.seed, sizeof key.seed) != 0)
    fail(DF_OUT_OF_RESOURCES, "the system gives no random seed: ", std::strerror(errno));
  key.step = 0;
  seedOwner = getpid();
}

void Session::setSeed(uint64_t seed, uint32_t stream) {
  key = {.seed = seed, .step = 0, .stream = stream};
  seedOwner.reset();
}

void Session::Outputs::clear() {
  tensors.clear();
  leases.clear();
  data.clear();
}

void Session::run(std::span<const DfTensor> inputs) {
  static constexpr DfServices services = {launch};
  try {
    arguments.bind(inputs);
    plan();
    allocateOutputs();
    fault.reset();
    if (module->getInfo().resource_count > 0 && seedOwner && *seedOwner != getpid())
      drawSeed();
    DfCall call = {.services = &services,
                   .context = this,
                   .symbols = arguments.getSymbols(),
                   .inputs = arguments.getData(),
                   .outputs = next.data.data(),
                   .arena = arena.getData(),
                   .weights = module->getDescriptor().weights,
                   .key = &key};
    entry.run(&call);
    if (fault)
      reportFault(*fault);
  } catch (...) {
    last.clear();
    next.clear();
    throw;
  }
  ++key.step;
  std::swap(last, next);
  next.clear();
}

void Session::plan() {
  int64_t arenaBytes = 0;
  if (int64_t guard = entry.plan(arguments.getSymbols(), next.dims.data(), &arenaBytes))
    fail(DF_INVALID_ARGUMENT, entry.guards[guard - 1], arguments.describeSymbols());
  if (size_t(arenaBytes) > arena.getSize()) {
    arena = Block(0); // Frees the old one first.
    arena = Block(arenaBytes);
  }
}

void Session::allocateOutputs() {
  const int64_t *shape = next.dims.data();
  for (const DfTensorSpec &output : module->getOutputs()) {
    size_t bytes = df_element_size(output.type);
    for (int64_t size : std::span(shape, output.rank))
      if (__builtin_mul_overflow(bytes, size, &bytes))
        fail(DF_OUT_OF_RESOURCES, "output ", quote(output.name), " is too large",
             arguments.describeSymbols());
    void *data =
        next.data.emplace_back(next.leases.emplace_back(outputPool.borrow(bytes)).getData());
    next.tensors.push_back({output.name, output.type, output.rank, shape, data});
    shape += output.rank;
  }
}

void Session::launch(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                     int64_t count) {
  auto &session = *static_cast<Session *>(call->context);
  if (session.fault)
    return;
  auto runTask = [&](int64_t number) {
    DfFault found = {};
    task(call->symbols, buffers, number, &found);
    if (found.check == 0)
      return;
    // The lowest task wins, so that the message does not depend on timing.
    std::scoped_lock lock(session.faultMutex);
    if (!session.fault || number < session.fault->task)
      session.fault = {found, index, number};
  };

  using Clock = std::chrono::steady_clock;
  Clock::time_point start = session.isProfiling ? Clock::now() : Clock::time_point();
  session.threads.run(
      count, [](void *work, int64_t number) { (*static_cast<decltype(runTask) *>(work))(number); },
      &runTask);
  if (session.isProfiling)
    session.profile[index].seconds += std::chrono::duration<double>(Clock::now() - start).count();
}

void Session::reportFault(const Fault &first) const {
  std::string message = entry.launches[first.launch]->checks[first.check - 1];
  if (constexpr std::string_view mark = "{f}"; message.ends_with(mark))
    fail(DF_RUN_FAILED, message.erase(message.size() - mark.size()),
         std::bit_cast<double>(first.value));
  if (size_t place = message.rfind("{}"); place != std::string::npos)
    message.replace(place, 2, std::to_string(first.value));
  fail(DF_RUN_FAILED, message, arguments.describeSymbols());
}

void Session::setProfiling(bool enabled) {
  isProfiling = enabled;
  if (enabled)
    for (DfKernelProfile &kernel : profile)
      kernel.seconds = 0;
}

} // namespace dropforge::runtime
