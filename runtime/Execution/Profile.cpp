#include "runtime/Execution/Profile.h"

namespace dropforge::runtime {

constexpr size_t maxEvents = 100'000;

Profile::Profile(const DfDescriptor &descriptor) {
  for (const DfLaunchInfo *info : std::span(descriptor.launches, descriptor.launch_count))
    kernels.push_back({info->kernel, info->nodes, 0, 0, 0});
}

void Profile::setEnabled(bool value) {
  enabled = value;
  if (!enabled)
    return;
  for (DfKernelProfile &kernel : kernels)
    kernel.seconds = kernel.bytes = kernel.operations = 0;
  events.clear();
  origin = Clock::now();
}

void Profile::record(size_t kernel, Clock::time_point start, int64_t bytes, int64_t multiplies) {
  using Seconds = std::chrono::duration<double>;
  double seconds = Seconds(Clock::now() - start).count();
  kernels[kernel].seconds += seconds;
  kernels[kernel].bytes += double(bytes);
  kernels[kernel].operations += 2 * double(multiplies);
  if (events.size() < maxEvents)
    events.push_back({kernel, Seconds(start - origin).count(), seconds});
}

} // namespace dropforge::runtime
