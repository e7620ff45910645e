// Batches of examples from a .npz file of any size.

#ifndef DROPFORGE_TOOLS_TRAIN_DATASET_H
#define DROPFORGE_TOOLS_TRAIN_DATASET_H

#include "tools/Train/ExampleReader.h"

namespace dropforge {

class Dataset {
public:
  /// Collective. Fails unless all ranks have the same arrays, which are what a step of `module`
  /// takes, with examples on their first axes.
  Dataset(const std::string &path, const DfModule *module, const Ranks &ranks);

  const std::string &getPath() const { return path; }
  size_t getSize() const { return arrays.front().shape.front(); }
  /// It lives until the next call. No examples give no tensors.
  std::span<const DfTensor> readBatch(std::span<const size_t> examples);

private:
  void checkAgainst(const DfModule *module) const;

  std::string path;
  std::vector<Rows> arrays;
  std::vector<size_t> batchExamples;
  std::vector<DfTensor> tensors;
};

/// The order of one epoch's examples. It is the same on every machine.
std::vector<size_t> orderExamples(size_t count, std::optional<uint64_t> seed, uint64_t epoch);

} // namespace dropforge

#endif
