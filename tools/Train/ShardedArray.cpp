#include "tools/Train/ShardedArray.h"

#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Text.h"
#include "tools/Display/RunDisplay.h"

#include <algorithm>

namespace dropforge {

/// Reading one example can make the kernel map megabytes around it, so a large array's pages are
/// released after every few examples. They stay in the page cache.
constexpr size_t rowsBetweenReleases = 16, smallArray = size_t(64) << 20;

/// The runtime checks each batch too, but would find a fault in the validation data only after a
/// whole epoch.
static bool fits(const ExampleReader &array, const DfTensorSpec &input) {
  DfElementType type = findElementType(array.elementType);
  if ((type != input.type && !isConvertible(type, input.type)) || array.shape.size() != input.rank)
    return false;
  for (size_t axis = 1; axis < input.rank; ++axis)
    if (input.shape[axis] >= 0 && input.shape[axis] != array.shape[axis])
      return false;
  return true;
}

void ShardedArray::append(ExampleReader shard, const std::string &path, const Ranks &ranks) {
  std::string subject =
      "the array " + text::quote(shard.name) + " is " + describe(shard.elementType, shard.shape);
  if (!fits(shard, *input))
    throw std::runtime_error(subject + ", but a batch of it must be " + describe(*input));
  if (getSize() == 0) {
    batchShape = shard.shape;
    origin = path + " it is " + describe(shard.elementType, shard.shape);
  } else if (shard.getSize() > 0 &&
             !std::equal(shard.shape.begin() + 1, shard.shape.end(), batchShape.begin() + 1)) {
    throw std::runtime_error(subject + ", but in " + origin +
                             "; a batch mixes the files' examples, so pad them all to one length");
  }
  withErrorPrefix("array " + text::quote(shard.name), [&] { shard.convertTo(input->type, ranks); });
  ends.push_back(getSize() + shard.getSize());
  totalBytes += shard.getBytes();
  shards.push_back(std::move(shard));
}

DfTensor ShardedArray::read(std::span<const size_t> examples) {
  batch.clear();
  for (size_t example : examples) {
    size_t shard = std::ranges::upper_bound(ends, example) - ends.begin();
    shards[shard].read(example - (ends[shard] - shards[shard].getSize()), batch);
    if (totalBytes > smallArray)
      touched.push_back(shard);
    if (touched.size() == rowsBetweenReleases) {
      std::ranges::sort(touched);
      std::for_each(touched.begin(), std::ranges::unique(touched).begin(),
                    [&](size_t index) { shards[index].releasePages(); });
      touched.clear();
    }
  }
  batchShape.front() = int64_t(examples.size());
  return {input->name, input->type, batchShape.size(), batchShape.data(), batch.data()};
}

} // namespace dropforge
