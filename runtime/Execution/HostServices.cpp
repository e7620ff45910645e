#include "runtime/Execution/HostServices.h"

#include "runtime/CPU/GuardPages.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace dropforge::runtime {

template <auto Method, typename Result, typename... Parameters>
Result Run::serve(const DfCall *call, Parameters... parameters) {
  auto &self = *static_cast<Run *>(call->context);
  try {
    if (!self.failure)
      return (self.*Method)(parameters...);
  } catch (...) {
    self.failure = std::current_exception();
  }
  return Result();
}

/// A launch's results are reserved just before it, so it is the one that lacked memory.
void Run::launchOrBlame(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                        int64_t count, int64_t bytes, int64_t multiplies) {
  auto &self = *static_cast<Run *>(call->context);
  if (std::exchange(self.isReserving, false))
    self.blamedLaunch = index;
  serve<&Run::launch, void>(call, index, task, buffers, count, bytes, multiplies);
}

void Run::complete(const DfEntryPoint &entry, DfCall call, const DfKey &key) {
  static constexpr DfServices services = {
      launchOrBlame,     serve<&Run::callRoutine>, serve<&Run::read>,   serve<&Run::reserve>,
      serve<&Run::copy>, serve<&Run::deliver>,     serve<&Run::refuse>, serve<&Run::guard>};
  frame = call;
  frame.services = &services;
  frame.context = this;
  device.run(entry, frame, key);
  checkFaults();
  try {
    if (failure)
      std::rethrow_exception(failure);
  } catch (const Failure &cause) {
    if (!blamedLaunch)
      throw;
    fail(cause.status, "node ", quote(descriptor.launches[*blamedLaunch]->nodes), ": ",
         cause.what());
  }
}

void Run::dispatch(int64_t index, int64_t bytes, int64_t multiplies, auto action) {
  if (device.observer)
    device.observer->beforeLaunch(index);
  if (!profile.isEnabled())
    return action();
  Profile::Clock::time_point start = Profile::Clock::now();
  action();
  device.wait();
  profile.record(index, start, bytes, multiplies);
}

void Run::launch(int64_t index, DfTask task, void *const *buffers, int64_t count, int64_t bytes,
                 int64_t multiplies) {
  auto launchOn = [&](void *const *addresses) {
    if (!device.launch(frame, index, task, addresses, count))
      checkFaults();
  };
  dispatch(index, bytes, multiplies, [&] {
    if (!guardedSizes)
      return launchOn(buffers);
    auto bufferCount = size_t(descriptor.launches[index]->buffer_count);
    runBetweenGuardPages({buffers, bufferCount}, guardedSizes, guardedOperands, launchOn);
  });
}

void Run::guard(const int64_t *sizes, int64_t operandCount) {
  guardedSizes = sizes;
  guardedOperands = operandCount;
}

void Run::callRoutine(int64_t index, void *const *buffers, const int64_t *values) {
  dispatch(index, 0, 0, [&] { device.callRoutine(index, buffers, values); });
}

/// What follows a failed check is meaningless, and must not become a size.
int64_t Run::read(const void *data, int64_t bytes) {
  checkFaults();
  int64_t value = 0;
  device.copyOut(&value, data, bytes);
  return value;
}

void *Run::reserve(int64_t number, int64_t bytes, int64_t kept) {
  isReserving = true;
  if (bytes < 0)
    fail(DF_OUT_OF_RESOURCES, "the inputs' values make a tensor too large for any memory");
  if (size_t(number) >= blocks.size())
    blocks.resize(number + 1);
  Block &block = blocks[number];
  if (size_t(bytes) > block.getSize() || !block.getData()) {
    // What has grown is likely to grow again, as in a loop.
    Block larger = device.allocate(std::max<size_t>(bytes, block.getSize() * 3 / 2));
    isReserving = false;
    device.copyWithin(larger.getData(), block.getData(), kept);
    checkFaults(); // Queued kernels may still use the old one.
    block = larger;
  }
  isReserving = false;
  return block.getData();
}

void Run::copy(void *to, const void *from, int64_t bytes) { device.copyWithin(to, from, bytes); }

void Run::deliver(int64_t output, const void *data, const int64_t *shape) {
  const DfTensor &tensor = outputs.resize(output, shape);
  device.copyOut(const_cast<void *>(tensor.data), data, df_tensor_size(&tensor));
}

void Run::refuse(int64_t guard, int64_t lhs, int64_t rhs) {
  fail(DF_RUN_FAILED, descriptor.guards[guard], ", but they are ", lhs, " and ", rhs,
       arguments.describeSymbols());
}

void Run::checkFaults() {
  std::optional<Device::Fault> first = device.findFault();
  if (!first)
    return;
  const DfLaunchInfo &launch = *descriptor.launches[first->launch];
  std::string message = launch.checks[first->check - 1];
  bool testsFiniteness =
      descriptor.abi_minor >= 1 && launch.check_kinds[first->check - 1] == DF_CHECK_FINITE;
  if (constexpr std::string_view mark = "{f}"; message.ends_with(mark)) {
    auto value = std::bit_cast<double>(first->value);
    fail(testsFiniteness ? DF_NOT_FINITE : DF_RUN_FAILED,
         message.erase(message.size() - mark.size()), std::isnan(value) ? NAN : value);
  }
  if (size_t place = message.rfind("{}"); place != std::string::npos)
    message.replace(place, 2, std::to_string(first->value));
  fail(DF_RUN_FAILED, message, arguments.describeSymbols());
}

} // namespace dropforge::runtime
