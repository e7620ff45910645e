#include "runtime/Training/GradientAllReduce.h"

#include <algorithm>

namespace dropforge::runtime {

using namespace std::chrono_literals;

/// Calls `visit` on each element of the moving statistics, whose bytes are at `data`.
static void forEachStatistic(const State &state, char *data, auto visit) {
  for (const State::Extent &extent : state.getLayout(DF_MOVING_STATISTIC)) {
    auto visitAs = [&]<typename Float>(Float *first) {
      std::for_each_n(first, extent.bytes / sizeof(Float), visit);
    };
    if (state.getVariables()[extent.variable].tensor.type == DF_FLOAT64)
      visitAs(reinterpret_cast<double *>(data + extent.offset));
    else
      visitAs(reinterpret_cast<float *>(data + extent.offset));
  }
}

Exchange::Exchange(Communicator &communicator, Executor &executor, State &state, DfTraffic &traffic)
    : communicator(communicator), device(executor.getDevice()), state(state), traffic(traffic),
      ownGradients(device.allocate(state.getBytes(DF_PARAMETER))),
      statisticBytes(state.getBytes(DF_MOVING_STATISTIC)) {
  device.clear(ownGradients.getData(), ownGradients.getSize());
  forEachStatistic(state, statisticBytes.data(), [&](auto) { statistics.push_back(0); });
  planBuckets();
}

void Exchange::connect() {
  if (device.isHost())
    return;
  if constexpr (DROPFORGE_NCCL)
    onGpu = openNccl(device, communicator);
  else
    fail(DF_DEVICE_FAILED, "several GPUs need NCCL, but this runtime was built without its header");
}

/// A small bucket wastes a round trip. A large one starts late, and the last has no work to hide
/// in.
void Exchange::planBuckets() {
  constexpr size_t least = size_t(64) << 10, most = size_t(8) << 20;
  size_t full = std::clamp(ownGradients.getSize() / 16 / least * least, least, most);
  for (const State::Extent &extent : state.getLayout(DF_PARAMETER)) {
    DfElementType type = state.getVariables()[extent.variable].tensor.type;
    for (size_t next = extent.offset, end = next + extent.bytes; next < end;) {
      if (buckets.empty() || buckets.back().bytes >= full || buckets.back().type != type)
        buckets.push_back({next, 0, type, 0});
      // A large parameter is cut up, but leaves no remnant to wait for the next.
      next = end - next >= 2 * full ? next + full : end;
      buckets.back().bytes = next - buckets.back().offset;
      buckets.back().readyAt = extent.readyAt;
    }
  }
}

void Exchange::sumGradients(DfRole role, const std::function<void()> &pass) {
  const Block &destination = state.receiveGradientsIn(role);
  communicator.hold(destination);
  communicator.hold(ownGradients);
  sums = static_cast<char *>(destination.getData());
  caller = std::this_thread::get_id();
  started = 0;
  std::exception_ptr failure;
  state.receiveGradientsAt(ownGradients.getData());
  device.observer = this;
  try {
    pass ? pass() : device.clear(ownGradients.getData(), ownGradients.getSize());
  } catch (...) {
    failure = std::current_exception();
  }
  device.observer = nullptr;
  state.receiveGradientsAt(sums);

  Clock::time_point end = Clock::now();
  for (const Bucket &bucket : std::span(buckets).first(started))
    traffic.overlapped_bytes += bucket.bytes;
  while (started < buckets.size())
    startNext();
  communicator.communicate([&] { getSummer().endPass(/*hasRun=*/pass && !failure); });
  communicator.communicate([&] { communicator.await(getSummer()); });
  isIdle = true;
  ++traffic.passes;
  traffic.seconds_waiting += std::chrono::duration<double>(Clock::now() - end).count();
  if (failure)
    std::rethrow_exception(failure);
}

void Exchange::startNext() {
  const Bucket &bucket = buckets[started++];
  communicator.communicate([&] {
    getSummer().startSum(static_cast<char *>(ownGradients.getData()) + bucket.offset,
                         sums + bucket.offset, bucket.bytes / df_element_size(bucket.type),
                         bucket.type);
  });
  isIdle = false;
  traffic.bytes += bucket.bytes;
  ++traffic.buckets;
}

/// Only an equal number counts, since the launches within a loop are numbered apart.
void Exchange::beforeLaunch(int64_t index) {
  if (std::this_thread::get_id() != caller && !getSummer().allowsOtherThreads())
    return;
  while (started < buckets.size() && buckets[started].readyAt == index)
    startNext();
}

/// MPI has no thread of its own, and one would only take a core from the kernels. A failure is
/// reported by the communicator's next call.
void Exchange::betweenTasks() noexcept {
  if (isIdle || Clock::now() - lastPoll < 50us)
    return;
  guard(nullptr, true, [&] { communicator.communicate([&] { isIdle = getSummer().poll(); }); });
  lastPoll = Clock::now();
}

void Exchange::blendStatistics(double share) {
  if (statistics.empty())
    return;
  communicator.communicate([&] {
    device.copyOut(statisticBytes.data(), state.getPendingStatistics(), statisticBytes.size());
  });
  // A rank that ran no pass has no statistics of its own, and 0 times those could be NaN.
  double *next = statistics.data();
  forEachStatistic(state, statisticBytes.data(),
                   [&](auto value) { *next++ = share == 0 ? 0 : share * value; });
  communicator.sum(statistics);
  next = statistics.data();
  forEachStatistic(state, statisticBytes.data(),
                   [&]<typename Float>(Float &value) { value = Float(*next++); });
  communicator.communicate([&] {
    device.copyIn(state.getPendingStatistics(), statisticBytes.data(), statisticBytes.size());
  });
  traffic.bytes += statistics.size() * sizeof(double);
}

} // namespace dropforge::runtime
