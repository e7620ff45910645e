// How the examples of a step are divided among passes and ranks.

#ifndef DROPFORGE_TOOLS_TRAIN_BATCHING_H
#define DROPFORGE_TOOLS_TRAIN_BATCHING_H

#include "tools/Train/Dataset.h"

namespace dropforge {

using Examples = std::span<const size_t>;

/// The pieces of `examples`, of which only the last may have fewer than `size`.
std::vector<Examples> cut(Examples examples, size_t size);

/// Ranks divide a batch evenly. If the model fixes its size, they take whole ones in turn, and a
/// larger batch may need several passes.
class Batching {
public:
  /// A `batchSize` of 0 gets its default. Fails if the model cannot take it.
  Batching(const DfModule *module, const Ranks &ranks, uint64_t &batchSize);

  std::optional<size_t> getFixedSize() const { return fixedSize; }
  /// Less a last short batch, if the model cannot take one.
  size_t countUsable(const Dataset &dataset) const;
  size_t countBusyRanks() const;
  /// This rank's examples for each pass. All ranks get as many passes, so some may be empty.
  std::vector<Examples> findOwnParts(Examples examples) const;

private:
  const Ranks &ranks;
  std::optional<size_t> fixedSize;
  size_t batchSize;
};

} // namespace dropforge

#endif
