#include "runtime/Execution/HostServices.h"

#include "runtime/CPU/GuardPages.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace dropforge::runtime {

template <auto Method, typename Result, typename... Parameters>
Result HostServices::forward(const DfRunContext *context, Parameters... parameters) {
  auto &self = *static_cast<HostServices *>(context->runtime);
  try {
    if (!self.failure)
      return (self.*Method)(parameters...);
  } catch (...) {
    self.failure = std::current_exception();
  }
  return Result();
}

/// The host code reserves a launch's results just before that launch.
void HostServices::forwardLaunch(const DfRunContext *context, int64_t index, DfTask task,
                                 void *const *buffers, int64_t count, int64_t bytes,
                                 int64_t multiplies) {
  auto &self = *static_cast<HostServices *>(context->runtime);
  if (std::exchange(self.isReserving, false))
    self.blamedLaunch = index;
  forward<&HostServices::launch, void>(context, index, task, buffers, count, bytes, multiplies);
}

void HostServices::run(const DfEntryPoint &entry, const DfRunContext &buffers, const DfKey &key,
                       std::span<const std::vector<void *>> state) {
  static constexpr DfServices services = {.launch = forwardLaunch,
                                          .call_untyped = forward<&HostServices::callUntyped>,
                                          .read = forward<&HostServices::read>,
                                          .reserve = forward<&HostServices::reserve>,
                                          .copy = forward<&HostServices::copy>,
                                          .deliver = forward<&HostServices::deliver>,
                                          .fail_shape_check =
                                              forward<&HostServices::failShapeCheck>,
                                          .use_guard_pages = forward<&HostServices::useGuardPages>,
                                          .call_library = forward<&HostServices::callLibrary>};
  context = buffers;
  context.services = &services;
  context.runtime = this;
  device.run({entry, context, key, state, !profile.isEnabled() && !device.observer, [&] {
                failure = nullptr;
                entry.run(&context);
                return failure ? Run::Failed : isRepeatable ? Run::Repeatable : Run::Succeeded;
              }});
  if (!failure)
    return;
  collect({}); // A failed element check may be the cause.
  try {
    std::rethrow_exception(failure);
  } catch (const Failure &cause) {
    if (!blamedLaunch)
      throw;
    fail(cause.status, "node ", quote(descriptor.launches[*blamedLaunch]->nodes), ": ",
         cause.what());
  }
}

void HostServices::dispatch(int64_t index, int64_t bytes, int64_t multiplies, auto action) {
  if (device.observer)
    device.observer->beforeLaunch(index);
  if (!profile.isEnabled())
    return action();
  device.wait(); // Copies that are queued are no part of the launch.
  Profile::Clock::time_point start = Profile::Clock::now();
  action();
  device.wait();
  profile.record(index, start, bytes, multiplies);
}

void HostServices::launch(int64_t index, DfTask task, void *const *buffers, int64_t count,
                          int64_t bytes, int64_t multiplies) {
  auto launchOn = [&](void *const *addresses) {
    if (!device.launch(context, index, task, addresses, count))
      collect({});
    checkCancellation(); // A cancelled launch skips tasks, so nothing may read its results.
  };
  dispatch(index, bytes, multiplies, [&] {
    if (!guardPageSizes)
      return launchOn(buffers);
    auto bufferCount = size_t(descriptor.launches[index]->buffer_count);
    runBetweenGuardPages({buffers, bufferCount}, guardPageSizes, guardPageOperands, launchOn);
  });
}

void HostServices::useGuardPages(const int64_t *sizes, int64_t operandCount) {
  guardPageSizes = sizes;
  guardPageOperands = operandCount;
}

void HostServices::callLibrary(int64_t index, const void *call, int64_t bytes) {
  dispatch(index, 0, 0, [&] { device.callLibrary(index, call, bytes); });
}

void HostServices::callUntyped(int64_t index, void *const *buffers, const int64_t *values) {
  std::visit([&](const auto &call) { callLibrary(index, &call, sizeof call); },
             migration->translate(index, buffers, values));
}

/// Values that follow a failed element check are meaningless, and must not become a size.
int64_t HostServices::read(const void *data, int64_t bytes) {
  isRepeatable = false;
  checkCancellation(); // A loop reads its condition even if it launches nothing.
  int64_t value = 0;
  collect(std::array{Copy{&value, data, size_t(bytes)}});
  return value;
}

void *HostServices::reserve(int64_t number, int64_t bytes, int64_t kept) {
  isRepeatable = false;
  isReserving = true;
  if (bytes < 0)
    fail(DF_OUT_OF_RESOURCES, "the inputs' values make a tensor too large for any memory");
  if (size_t(number) >= blocks.size())
    blocks.resize(number + 1);
  Block &block = blocks[number];
  if (size_t(bytes) > block.getSize() || !block.getData()) {
    // Growth is geometric, since a loop may append to the block in each iteration.
    Block larger = device.allocate(std::max<size_t>(bytes, block.getSize() * 3 / 2));
    isReserving = false;
    device.copyWithin(larger.getData(), block.getData(), kept);
    block = larger;
  }
  isReserving = false;
  return block.getData();
}

void HostServices::copy(void *to, const void *from, int64_t bytes) {
  device.copyWithin(to, from, bytes);
}

void HostServices::deliver(int64_t output, const void *data, const int64_t *shape) {
  isRepeatable = false;
  const Tensor &tensor = outputs.resize(output, shape);
  bool isState = output >= std::ssize(outputs.getTensors()) - descriptor.state_count;
  if (isState || tensor.isOnGpu)
    device.copyWithin(tensor.getData(), data, tensor.getBytes());
  else
    collect(std::array{Copy{tensor.getData(), data, tensor.getBytes()}});
}

void HostServices::failShapeCheck(int64_t index, int64_t lhs, int64_t rhs) {
  throw FailedShapeCheck{index, std::pair(lhs, rhs)};
}

void HostServices::checkCancellation() const {
  if (device.cancellation)
    device.cancellation->check();
}

void HostServices::collect(std::span<const Copy> downloads) {
  std::optional<Device::Fault> first = device.collect(downloads);
  if (!first)
    return;
  const DfLaunchInfo &launch = *descriptor.launches[first->launch];
  std::string message = launch.checks[first->check - 1];
  bool testsFiniteness = launch.check_kinds[first->check - 1] == DF_CHECK_FINITE;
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
