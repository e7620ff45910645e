#include "runtime/Training/GradientAllReduce.h"

#include <algorithm>

namespace dropforge::runtime {

using namespace std::chrono_literals;

/// Calls `visit` on each element of the moving statistics, whose bytes are at `data`.
static void forEachStatistic(const VariableStore &variables, char *data, auto visit) {
  for (const VariableStore::Extent &extent : variables.getLayout(DF_MOVING_STATISTIC)) {
    auto visitAs = [&]<typename Float>(Float *first) {
      std::for_each_n(first, extent.bytes / sizeof(Float), visit);
    };
    if (variables.getVariables()[extent.variable].tensor.type == DF_FLOAT64)
      visitAs(reinterpret_cast<double *>(data + extent.offset));
    else
      visitAs(reinterpret_cast<float *>(data + extent.offset));
  }
}

GradientAllReduce::GradientAllReduce(Communicator &communicator, Device &device,
                                     VariableStore &variables, DfTraffic &traffic)
    : communicator(communicator), device(device), variables(variables), traffic(traffic),
      ownGradients(device.allocate(variables.getBytes(DF_PARAMETER))),
      statisticBytes(variables.getBytes(DF_MOVING_STATISTIC)) {
  device.clear(ownGradients.getData(), ownGradients.getSize());
  forEachStatistic(variables, statisticBytes.data(), [&](auto) { statistics.push_back(0); });
  planBuckets();
}

void GradientAllReduce::connect() {
  if (device.isHost())
    return;
  if constexpr (DROPFORGE_NCCL)
    onGpu = openNccl(device, communicator);
  else
    fail(DF_DEVICE_FAILED, "several GPUs need NCCL, but this runtime was built without its header");
}

/// Aims at 16 buckets. A small bucket wastes a round trip. A large one starts late, and the last
/// bucket has no computation left to overlap with.
void GradientAllReduce::planBuckets() {
  constexpr size_t minBytes = size_t(64) << 10, maxBytes = size_t(8) << 20;
  size_t full = std::clamp(ownGradients.getSize() / 16 / minBytes * minBytes, minBytes, maxBytes);
  for (const VariableStore::Extent &extent : variables.getLayout(DF_PARAMETER)) {
    DfElementType type = variables.getVariables()[extent.variable].tensor.type;
    for (size_t next = extent.offset, end = next + extent.bytes; next < end;) {
      if (buckets.empty() || buckets.back().bytes >= full || buckets.back().type != type)
        buckets.push_back({next, 0, type, 0});
      // A large gradient spans several buckets. The last of those takes all the rest, since a small
      // remainder would have to wait for the next gradient.
      next = end - next >= 2 * full ? next + full : end;
      buckets.back().bytes = next - buckets.back().offset;
      buckets.back().readyAt = extent.readyAt;
    }
  }
}

void GradientAllReduce::runWithAllReduce(const std::function<void()> &pass, DfRole role,
                                         const DfKey &key) {
  const Block &destination = variables.receiveGradientsIn(role);
  communicator.keepAlive(destination);
  communicator.keepAlive(ownGradients);
  sums = static_cast<char *>(destination.getData());
  started = 0;
  std::exception_ptr failure;
  variables.receiveGradientsAt(ownGradients.getData());
  device.observer = this;
  try {
    pass ? pass() : device.clear(ownGradients.getData(), ownGradients.getSize());
  } catch (...) {
    failure = std::current_exception();
  }
  device.observer = nullptr;
  variables.receiveGradientsAt(sums);

  Clock::time_point end = Clock::now();
  for (const Bucket &bucket : std::span(buckets).first(started))
    traffic.overlapped_bytes += bucket.bytes;
  while (started < buckets.size())
    startNext();
  communicator.runOrAbandon([&] { getAllReducer().endPass(key, /*hasRun=*/pass && !failure); });
  communicator.runOrAbandon([&] { communicator.await(getAllReducer()); });
  isIdle = true;
  ++traffic.passes;
  traffic.seconds_waiting += std::chrono::duration<double>(Clock::now() - end).count();
  if (failure)
    std::rethrow_exception(failure);
}

void GradientAllReduce::startNext() {
  const Bucket &bucket = buckets[started++];
  communicator.runOrAbandon([&] {
    getAllReducer().startAllReduce(static_cast<char *>(ownGradients.getData()) + bucket.offset,
                                   sums + bucket.offset,
                                   bucket.bytes / df_element_size(bucket.type), bucket.type);
  });
  isIdle = false;
  traffic.bytes += bucket.bytes;
  ++traffic.buckets;
}

/// Tests for an equal index, and not a greater one: the launches in a loop's body are numbered
/// apart from the entry point's, so indices do not ascend during a pass.
void GradientAllReduce::beforeLaunch(int64_t index) {
  while (started < buckets.size() && buckets[started].readyAt == index)
    startNext();
}

/// Polls MPI, which has no progress thread. One would only take a core from the kernels. A failure
/// closes the communicator, whose next call reports it.
void GradientAllReduce::betweenTasks() noexcept {
  if (isIdle || Clock::now() - lastPoll < 50us)
    return;
  ignoreFailure([&] { communicator.runOrAbandon([&] { isIdle = getAllReducer().poll(); }); });
  lastPoll = Clock::now();
}

void GradientAllReduce::averageStatistics(double share) {
  if (statistics.empty())
    return;
  communicator.runOrAbandon([&] {
    device.copyOut(statisticBytes.data(), variables.getPendingStatistics(), statisticBytes.size());
  });
  // A rank that ran no pass has garbage in its pending statistics, and 0 times that could be NaN.
  double *next = statistics.data();
  forEachStatistic(variables, statisticBytes.data(),
                   [&](auto value) { *next++ = share == 0 ? 0 : share * value; });
  communicator.allReduce(statistics);
  next = statistics.data();
  forEachStatistic(variables, statisticBytes.data(),
                   [&]<typename Float>(Float &value) { value = Float(*next++); });
  communicator.runOrAbandon([&] {
    device.copyIn(variables.getPendingStatistics(), statisticBytes.data(), statisticBytes.size());
  });
  traffic.bytes += statistics.size() * sizeof(double);
}

} // namespace dropforge::runtime
