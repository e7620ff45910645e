// The plans that a library has chosen for the calls of one session.

#ifndef DROPFORGE_RUNTIME_CUDA_PLANCACHE_H
#define DROPFORGE_RUNTIME_CUDA_PLANCACHE_H

#include "runtime/CUDA/Routines.h"

#include <list>
#include <unordered_map>

namespace dropforge::runtime::cuda {

/// Calls with the same routine, parameters and alignment share a plan. A full cache evicts the
/// least recently used one.
template <typename Plan>
class PlanCache {
public:
  explicit PlanCache(const Stream &stream) : stream(stream) {}

  /// The plan is valid until the next call.
  const Plan &find(const Call &call, auto choose) {
    makeKey(call);
    if (auto found = index.find(key); found != index.end()) {
      entries.splice(entries.begin(), entries, found->second);
    } else {
      entries.emplace_front(key, choose());
      index.emplace(entries.front().first, entries.begin());
    }
    if (entries.size() > capacity) {
      stream.wait(); // Queued work may still use the plan.
      index.erase(entries.back().first);
      entries.pop_back();
    }
    return entries.front().second;
  }

private:
  /// A convolution's plan takes about 80 kB of the host's memory.
  static constexpr size_t capacity = 2048;

  void makeKey(const Call &call) {
    auto addName = [&](std::string_view name) { key.append(name).push_back('\0'); };
    auto addNumber = [&](int64_t number) {
      key.append(reinterpret_cast<const char *>(&number), sizeof number);
    };
    key.clear();
    addName(call.getRoutine());
    addNumber(std::ssize(call.buffers));
    addNumber(call.getAlignment());
    for (const DfParameterInfo *parameter :
         std::span(call.info.parameters, call.info.parameter_count)) {
      addName(parameter->name);
      addNumber(parameter->count);
      for (int64_t value : call[parameter->name])
        addNumber(value);
    }
  }

  using Entries = std::list<std::pair<std::string, Plan>>;

  const Stream &stream;
  std::string key; ///< A member, so that a hit allocates nothing.
  Entries entries; ///< The most recently used comes first.
  std::unordered_map<std::string_view, typename Entries::iterator> index;
};

} // namespace dropforge::runtime::cuda

#endif
