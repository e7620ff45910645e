// An optimizer's hyperparameters, with the names, defaults and ranges of torch.optim.

#ifndef DROPFORGE_RUNTIME_TRAINING_HYPERPARAMETERS_H
#define DROPFORGE_RUNTIME_TRAINING_HYPERPARAMETERS_H

#include "runtime/Loader/TrainingRecipe.h"

#include <cstdint>
#include <string_view>
#include <vector>

namespace dropforge::runtime {

/// Beyond these, no gradient that float32 holds well would be in the range of float16.
constexpr double smallestLossScale = 0x1p-24, largestLossScale = 0x1p64;

/// Whether `name` is one of the hyperparameters of LossScaler.h.
inline bool isOfLossScaling(std::string_view name) {
  return name == "loss_scale" || name == "loss_scale_interval";
}

class Hyperparameters {
public:
  enum class Range : uint8_t { NonNegative, BelowOne, Positive, Flag, LossScale };
  struct Entry {
    const char *name;
    double value;
    Range range;
  };

  /// Starts with the defaults. `optimizerName` is for messages.
  Hyperparameters(const TrainingRecipe &recipe, std::string_view optimizerName);

  /// Fails for a name that the optimizer lacks.
  double get(std::string_view name) const { return entries[find(name)].value; }
  /// Fails for a name that the optimizer lacks, or a value that is out of range.
  void set(std::string_view name, double value);
  /// Fails where `set` would. Returns the name as a C string that lives for ever.
  const char *check(std::string_view name, double value) const;

  const std::vector<Entry> &getAll() const { return entries; }

private:
  size_t find(std::string_view name) const;

  std::string_view optimizerName;
  std::vector<Entry> entries;
};

} // namespace dropforge::runtime

#endif
