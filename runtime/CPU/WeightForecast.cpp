#include "runtime/CPU/WeightForecast.h"

#include <algorithm>
#include <utility>

namespace dropforge::runtime {

WeightForecast::WeightForecast(const Module &module)
    : descriptor(module.getDescriptor()),
      blocks{std::span(module.getWeights(0), descriptor.weight_bytes),
             std::span(module.getWeights(DF_REPACKED), module.getRepacked().getSize())},
      launches(descriptor.launch_count) {}

std::span<const char> WeightForecast::advance(int64_t index, void *const *buffers) {
  Launch &launch = launches[index];
  if (std::exchange(launch.hasRun, true))
    return launch.next;
  isStale = true;
  for (const void *buffer : std::span(buffers, descriptor.launches[index]->buffer_count))
    for (std::span block : blocks)
      if (uintptr_t(buffer) - uintptr_t(block.data()) < block.size())
        launch.weights.push_back(static_cast<const char *>(buffer));
  return {};
}

void WeightForecast::update() {
  // Gains and biases are smaller than this.
  constexpr size_t largeBytes = 64 << 10;
  if (!std::exchange(isStale, false))
    return;
  // A module does not list its weights' sizes, but each ends where another starts.
  std::vector<const char *> starts(blocks.size());
  std::ranges::transform(blocks, starts.begin(),
                         [](auto block) { return block.data() + block.size(); });
  for (const Launch &launch : launches)
    starts.insert(starts.end(), launch.weights.begin(), launch.weights.end());
  std::ranges::sort(starts);

  std::span<const char> next;
  for (auto launch = launches.rbegin(); launch != launches.rend(); ++launch) {
    launch->next = next;
    size_t largest = largeBytes;
    for (const char *start : launch->weights)
      if (std::span weight(start, *std::ranges::upper_bound(starts, start));
          weight.size() > largest) {
        largest = weight.size();
        next = weight;
      }
  }
}

} // namespace dropforge::runtime
