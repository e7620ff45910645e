// Divides the examples of a training step into micro-batches, and those among the ranks.

#ifndef DROPFORGE_TOOLS_TRAIN_BATCHING_H
#define DROPFORGE_TOOLS_TRAIN_BATCHING_H

#include "tools/Train/Dataset.h"

namespace dropforge {

/// Positions of examples in a dataset.
using Examples = std::span<const size_t>;

/// Cuts `examples` into pieces of `size`. The last piece may be shorter.
std::vector<Examples> cut(Examples examples, size_t size);

/// A micro-batch is what all ranks together process in one backward pass. Usually that is a whole
/// batch, which the ranks divide evenly. If the model has a fixed batch size, each rank takes
/// exactly that many examples or none, so a larger batch may need several micro-batches.
class Batching {
public:
  /// Replaces a `batchSize` of 0 by the default. Throws if the model cannot take the size.
  Batching(const DfModule *module, const Ranks &ranks, uint64_t &batchSize);

  /// The model's batch size, unless that is symbolic.
  std::optional<size_t> getFixedSize() const { return fixedSize; }
  /// The number of examples, less a last short batch if the model cannot take one.
  size_t countUsable(const Dataset &dataset) const;
  /// How many ranks get any examples of a batch.
  size_t countBusyRanks() const;
  /// This rank's part of each micro-batch. All ranks get equally many parts, so some may be empty.
  std::vector<Examples> findOwnParts(Examples examples) const;

private:
  const Ranks &ranks;
  std::optional<size_t> fixedSize;
  size_t batchSize;
};

} // namespace dropforge

#endif
