// An LRU cache of the plans that a library's heuristics have chosen, since choosing one is slow.

#ifndef DROPFORGE_RUNTIME_CUDA_PLANCACHE_H
#define DROPFORGE_RUNTIME_CUDA_PLANCACHE_H

#include "runtime/CUDA/Stream.h"

#include <list>
#include <unordered_map>

namespace dropforge::runtime::cuda {

/// A `Problem` holds all that a plan depends on, and no address. Problems are compared bytewise.
template <typename Problem, typename Plan>
class PlanCache {
  static_assert(std::has_unique_object_representations_v<Problem>);

public:
  explicit PlanCache(const Stream &stream) : stream(stream) {}

  /// Calls `choose` for the plan on a miss. The result is valid until the next call.
  const Plan &find(const Problem &problem, auto choose) {
    if (auto found = index.find(getBytes(problem)); found != index.end()) {
      entries.splice(entries.begin(), entries, found->second);
    } else {
      entries.emplace_front(problem, choose());
      index.emplace(getBytes(entries.front().first), entries.begin());
    }
    if (entries.size() > capacity) {
      // That waits, and drops the CUDA graphs, so many plans go at once.
      stream.prepareToDestroy();
      while (entries.size() > capacity * 3 / 4) {
        index.erase(getBytes(entries.back().first));
        entries.pop_back();
      }
    }
    return entries.front().second;
  }

private:
  /// A convolution's plan takes under 200 kB of the host's memory.
  static constexpr size_t capacity = 2048;

  static std::string_view getBytes(const Problem &problem) {
    return {reinterpret_cast<const char *>(&problem), sizeof problem};
  }

  using Entries = std::list<std::pair<Problem, Plan>>;

  const Stream &stream;
  Entries entries; ///< The most recently used comes first.
  std::unordered_map<std::string_view, typename Entries::iterator> index;
};

} // namespace dropforge::runtime::cuda

#endif
