// Batches of examples from a .npz file of any size.

#ifndef DROPFORGE_TOOLS_TRAIN_DATASET_H
#define DROPFORGE_TOOLS_TRAIN_DATASET_H

#include "tools/Train/ExampleReader.h"

namespace dropforge {

class Dataset {
public:
  /// Collective. Throws unless all ranks have the same arrays, and those are the inputs of a
  /// training step of `module`, with the examples along their first axes.
  Dataset(const std::string &path, const DfModule *module, const Ranks &ranks);

  const std::string &getPath() const { return path; }
  /// The number of examples.
  size_t getSize() const { return arrays.front().shape.front(); }
  /// Gathers the `examples` into one tensor for each array, or into no tensors if there are none.
  /// The result is valid until the next call.
  std::span<const DfTensor> readBatch(std::span<const size_t> examples);

private:
  void checkAgainst(const DfModule *module) const;

  std::string path;
  std::vector<ExampleReader> arrays;
  /// The last batch that was read, which is often asked for twice.
  std::vector<size_t> batchExamples;
  std::vector<DfTensor> tensors;
};

/// The order of one epoch's examples: shuffled if there is a `seed`, and the same on every machine.
std::vector<size_t> orderExamples(size_t count, std::optional<uint64_t> seed, uint64_t epoch);

} // namespace dropforge

#endif
