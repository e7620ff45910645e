// One input's examples, which may continue from one file to the next.

#ifndef DROPFORGE_TOOLS_TRAIN_SHARDEDARRAY_H
#define DROPFORGE_TOOLS_TRAIN_SHARDEDARRAY_H

#include "tools/Train/ExampleReader.h"

namespace dropforge {

class ShardedArray {
public:
  explicit ShardedArray(const DfTensorSpec &input) : input(&input) {}

  /// Collective. Appends the examples of `shard`, which is from the file `path`. Throws unless they
  /// fit the input, and have the shape of the examples so far.
  void append(ExampleReader shard, const std::string &path, const Ranks &ranks);
  /// Gathers the `examples` into a tensor, which is valid until the next call.
  DfTensor read(std::span<const size_t> examples);

  std::string_view getName() const { return input->name; }
  /// The number of examples.
  size_t getSize() const { return ends.empty() ? 0 : ends.back(); }

private:
  const DfTensorSpec *input;
  std::vector<ExampleReader> shards;
  std::vector<size_t> ends; ///< For each shard, the number of examples up to its end.
  std::string origin; ///< For errors: the file that has set the examples' shape, and that shape.
  size_t totalBytes = 0;
  /// The shard of each example that has been read since pages were last released.
  std::vector<size_t> touched;
  std::vector<char> batch;
  std::vector<int64_t> batchShape;
};

} // namespace dropforge

#endif
