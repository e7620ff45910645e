// Records the time and the work of each launch, for `df_session_profile` and `df_session_event`.

#ifndef DROPFORGE_RUNTIME_EXECUTION_PROFILE_H
#define DROPFORGE_RUNTIME_EXECUTION_PROFILE_H

#include "dropforge/abi.h"
#include "dropforge/runtime.h"

#include <chrono>
#include <span>
#include <vector>

namespace dropforge::runtime {

class Profile {
public:
  using Clock = std::chrono::steady_clock;

  explicit Profile(const DfDescriptor &descriptor);

  bool isEnabled() const { return enabled; }
  /// Enabling it clears what it has recorded.
  void setEnabled(bool value);
  /// Adds a launch that has just ended.
  void record(size_t kernel, Clock::time_point start, int64_t bytes, int64_t multiplies);

  std::span<const DfKernelProfile> getKernels() const { return kernels; }
  std::span<const DfKernelEvent> getEvents() const { return events; }

private:
  bool enabled = false;
  Clock::time_point origin;
  std::vector<DfKernelProfile> kernels;
  std::vector<DfKernelEvent> events;
};

} // namespace dropforge::runtime

#endif
