#include "tools/Train/Batching.h"

namespace dropforge {

std::vector<Examples> cut(Examples examples, size_t size) {
  std::vector<Examples> pieces;
  for (size_t first = 0; first < examples.size(); first += size)
    pieces.push_back(examples.subspan(first, std::min(size, examples.size() - first)));
  return pieces;
}

static std::optional<size_t> findFixedSize(const DfModule *module) {
  for (size_t index = 0; const DfTensorSpec *input = df_module_batch_input(module, index); ++index)
    if (input->shape[0] >= 0)
      return input->shape[0];
  return std::nullopt;
}

Batching::Batching(const DfModule *module, const Ranks &ranks, uint64_t &chosen)
    : ranks(ranks), fixedSize(findFixedSize(module)) {
  constexpr size_t defaultSize = 32;
  if (chosen == 0)
    chosen = std::max<size_t>(fixedSize.value_or(defaultSize), 1);
  batchSize = chosen;
  if (fixedSize && (*fixedSize == 0 || batchSize % *fixedSize != 0))
    throw std::runtime_error("the model's batch is fixed at " + std::to_string(*fixedSize) +
                             ", but --batch-size is " + std::to_string(batchSize) +
                             "; give a multiple, or export the model with a symbolic batch");
}

size_t Batching::countUsable(const Dataset &dataset) const {
  return dataset.getSize() - dataset.getSize() % fixedSize.value_or(1);
}

size_t Batching::countBusyRanks() const {
  return std::min(ranks.getCount(), batchSize / fixedSize.value_or(1));
}

std::vector<Examples> Batching::findOwnParts(Examples examples) const {
  size_t unit = fixedSize.value_or(1);
  std::vector<Examples> parts;
  for (Examples batch : cut(examples, batchSize))
    for (Examples microBatch : cut(batch, fixedSize ? unit * ranks.getCount() : batchSize)) {
      auto [first, end] = ranks.share(microBatch.size() / unit);
      parts.push_back(microBatch.subspan(first * unit, (end - first) * unit));
    }
  return parts;
}

} // namespace dropforge
