// Predicts which weights a run reads next, so that idle threads can prefetch them.

#ifndef DROPFORGE_RUNTIME_CPU_WEIGHTFORECAST_H
#define DROPFORGE_RUNTIME_CPU_WEIGHTFORECAST_H

#include "runtime/Loader/Module.h"

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace dropforge::runtime {

/// A step of decoding is bound by memory, which would rest at each barrier and during each small
/// kernel. A launch has the same weights in every run, so one run tells what the next will read. A
/// wrong forecast only wastes some prefetches.
class WeightForecast {
public:
  explicit WeightForecast(const Module &module);

  /// Notes that launch number `index` has these `buffers`. Returns the next large weight that a
  /// later launch had in earlier runs, which is empty if there is none.
  std::span<const char> advance(int64_t index, void *const *buffers);
  /// Takes in what the runs so far have shown.
  void update();

private:
  struct Launch {
    bool hasRun = false;
    std::vector<const char *> weights;
    std::span<const char> next;
  };

  const DfDescriptor &descriptor;
  std::array<std::span<const char>, 2> blocks; ///< The stored weights, and the repacked ones.
  std::vector<Launch> launches;
  bool isStale = false;
};

} // namespace dropforge::runtime

#endif
