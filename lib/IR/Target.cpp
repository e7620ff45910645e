#include "dropforge/IR/Target.h"

namespace dropforge {

LogicalResult Target::verify(Location location) const {
  if (vectorBytes < 8 || !llvm::isPowerOf2_64(vectorBytes) || vectorRegisters < 8)
    return emitError(location) << "a target needs at least 8 vector registers, of a power of two "
                               << "of at least 8 bytes, but has " << vectorRegisters << " of "
                               << vectorBytes;
  if (cacheBytes < 4096)
    return emitError(location) << "a target needs a cache of at least 4096 bytes, but has "
                               << cacheBytes;
  return success();
}

int64_t Target::getLanes(Type elementType) const {
  return vectorBytes / std::max<int64_t>(getElementBytes(elementType), 4);
}

Dim Target::getItemsPerTask(const Dim &count, const Dim &usual) const {
  return max(isGpu ? usual : min(usual, max(floorDiv(count, wantedTasks), floorDiv(usual, 8))), 1);
}

int64_t Target::getTileRows(int64_t vectors) const {
  // Each row needs a general register for its address.
  constexpr int64_t mostRows = 8;
  // Beside the accumulators live one row of the panel and one broadcast element.
  return std::clamp<int64_t>((vectorRegisters - vectors - 1) / vectors, 1, mostRows);
}

int64_t Target::choosePanelWidth(const Dim &columns, Type elementType) const {
  // Two multiply-add units with a latency of four need eight accumulators to stay busy, and
  // loads share their ports with address arithmetic and prefetches.
  constexpr double accumulatorsInFlight = 8, loadCost = 1.5;
  int64_t lanes = getLanes(elementType), natural = std::max<int64_t>(vectorRegisters / 8, 1);
  if (!columns.isStatic())
    return natural * lanes;

  auto estimateTime = [&](int64_t vectors) {
    auto rows = double(getTileRows(vectors)), width = double(vectors);
    double step = std::max({rows * width, loadCost * (rows + width), accumulatorsInFlight});
    return double(llvm::divideCeil(columns.getConstantTerm(), vectors * lanes)) * step / rows;
  };
  int64_t best = natural;
  for (int64_t vectors : llvm::reverse(llvm::seq<int64_t>(1, natural + 2)))
    if (estimateTime(vectors) < 0.97 * estimateTime(best))
      best = vectors;
  return best * lanes;
}

} // namespace dropforge
