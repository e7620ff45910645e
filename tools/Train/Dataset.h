// Batches of examples from .npz and safetensors files of any size.

#ifndef DROPFORGE_TOOLS_TRAIN_DATASET_H
#define DROPFORGE_TOOLS_TRAIN_DATASET_H

#include "tools/Train/ShardedArray.h"

namespace dropforge {

/// Arrays of one name follow one another in the order of the files. So files may be shards that
/// each have all arrays, or hold different arrays of the same examples, or both.
class Dataset {
public:
  /// Collective. Throws unless all ranks have the same arrays, and those are the inputs of a
  /// training step of `module`, with the examples along their first axes.
  Dataset(std::span<const std::string> paths, const DfModule *module, const Ranks &ranks);

  /// Names the files in a message.
  const std::string &getName() const { return name; }
  /// The number of examples.
  size_t getSize() const { return arrays.empty() ? 0 : arrays.front().getSize(); }
  /// A checksum of all arrays.
  uint32_t getChecksum() const { return checksum; }
  /// Gathers the `examples` into one tensor for each array, or into no tensors if there are none.
  /// The result is valid until the next call.
  std::span<const DfTensor> readBatch(std::span<const size_t> examples);

private:
  /// Collective. Appends the arrays of one file.
  void append(std::vector<ExampleReader> shards, const std::string &path, const Ranks &ranks);
  /// Makes the list of arrays. Throws unless some file has one for each input that is not optional.
  void findInputs(const DfModule *module, std::span<const std::vector<ExampleReader>> files);
  /// Throws unless all arrays have equally many examples, and have some.
  void checkSizes() const;
  std::string listInputs() const;

  std::string name;
  std::vector<ShardedArray> arrays; ///< One for each input of a step.
  uint32_t checksum = 0;
  /// The last batch that was read, which is often asked for twice.
  std::vector<size_t> batchExamples;
  std::vector<DfTensor> tensors;
};

/// The order of one epoch's examples: shuffled if there is a `seed`, and the same on every machine.
std::vector<size_t> orderExamples(size_t count, std::optional<uint64_t> seed, uint64_t epoch);

} // namespace dropforge

#endif
