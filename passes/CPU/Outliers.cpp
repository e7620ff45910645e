#include "passes/CPU/Outliers.h"

#include "dropforge/IR/Packing.h"

namespace dropforge {
namespace {

/// 255 times this is the most that 16 bits hold.
constexpr int largestSum = 128;

// Times in cycles, as measured with AVX2 on a Zen 5 core. These are for one row and 32 weights.
constexpr double widenedCost = 1.24;
constexpr std::array<std::pair<int64_t, double>, 3> chainCosts = {{{1, 1.0}, {2, 0.79}, {4, 0.7}}};
/// With any outliers, one row also pays these for each outlier, each column and each value of K.
constexpr double outlierCost = 0.5, columnCost = 0.35, depthCost = 0.06;
/// An outlier takes four bytes, so this keeps the weights from growing by over a tenth.
constexpr double mostOutliersPerWeight = 0.025;

/// The weights that meet in one 16-bit lane.
struct Lane {
  int64_t batch, column;
  ArrayRef<int64_t> depths; ///< Their values of K.
};

/// Calls `visit` for each lane of the dense `weights` that could overflow.
void forEachUnsafeLane(const HostTensor &weights, int64_t chain,
                       function_ref<void(const Lane &)> visit) {
  int64_t columns = weights.getShape().back(), depth = weights.getShape().drop_back().back();
  const auto *data = reinterpret_cast<const int8_t *>(weights.getBytes().data());
  SmallVector<int16_t> positive, negative;
  SmallVector<int64_t> depths;
  for (int64_t batch : llvm::seq(llvm::product_of(weights.getShape().drop_back(2))))
    for (int64_t first = 0; first < depth; first += 4 * chain)
      // Each column has two lanes, which take the first and the second pair of each step.
      for (int64_t pair : {0, 1}) {
        depths.clear();
        positive.assign(columns, 0);
        negative.assign(columns, 0);
        for (int64_t k : llvm::seq(first, std::min(first + 4 * chain, depth))) {
          if (k / 2 % 2 != pair)
            continue;
          depths.push_back(k);
          ArrayRef row(data + (batch * depth + k) * columns, columns);
          for (auto [above, below, weight] : llvm::zip(positive, negative, row)) {
            above = int16_t(above + std::max<int16_t>(weight, 0));
            below = int16_t(below - std::min<int16_t>(weight, 0));
          }
        }
        for (int64_t column : llvm::seq(columns))
          if (std::max(positive[column], negative[column]) > largestSum)
            visit({batch, column, depths});
      }
}

} // namespace

std::optional<int64_t> chooseChain(const HostTensor &weights) {
  // The first rows are a fair sample, and the choice affects only speed.
  constexpr int64_t sampleDepth = 256;
  auto depthAxis = int64_t(weights.getShape().size()) - 2;
  HostTensor sample =
      weights.narrow(depthAxis, 0, std::min(weights.getShape()[depthAxis], sampleDepth)).dense();
  std::optional<int64_t> best;
  double leastCost = widenedCost;
  for (auto [chain, chainCost] : chainCosts) {
    double outliers = 0;
    forEachUnsafeLane(sample, chain, [&](const Lane &) { ++outliers; });
    double share = outliers / double(sample.getElementCount());
    double correction = outlierCost * share + columnCost / double(weights.getShape()[depthAxis]) +
                        depthCost / double(weights.getShape().back());
    if (double cost = chainCost + (outliers > 0 ? 32 * correction : 0);
        cost < leastCost && share <= mostOutliersPerWeight) {
      leastCost = cost;
      best = chain;
    }
  }
  return best;
}

SeparatedWeights separateOutliers(const HostTensor &weights, int64_t chain, int64_t width,
                                  SmallVectorImpl<int64_t> &entries) {
  int64_t columns = weights.getShape().back(), depth = weights.getShape().drop_back().back();
  int64_t panels = llvm::divideCeilSigned(columns, width);
  HostTensor rest(weights.getElementType(), weights.getShape());
  weights.copyTo(rest);
  SmallVector<SmallVector<uint32_t>> byPanel(llvm::product_of(weights.getShape().drop_back(2)) *
                                             panels);
  auto *data = reinterpret_cast<int8_t *>(rest.getMutableData());
  forEachUnsafeLane(rest, chain, [&](const Lane &lane) {
    auto at = [&](int64_t k) -> int8_t & {
      return data[(lane.batch * depth + k) * columns + lane.column];
    };
    for (int sign : {1, -1}) {
      auto getSize = [&](int64_t k) { return std::max(sign * at(k), 0); };
      while (llvm::sum_of(llvm::map_range(lane.depths, getSize)) > largestSum) {
        int64_t k = std::ranges::max(lane.depths, {}, getSize);
        byPanel[lane.batch * panels + lane.column / width].push_back(
            Outlier::encode(k, lane.column % width, std::exchange(at(k), 0)));
      }
    }
  });

  SmallVector<int64_t> starts = {int64_t(entries.size())};
  for (ArrayRef<uint32_t> own : byPanel) {
    llvm::append_range(entries, own);
    starts.push_back(int64_t(entries.size()));
  }
  if (starts.back() == starts.front())
    return {rest, std::nullopt};
  Type i32 = IntegerType::get(weights.getElementType().getContext(), 32);
  return {rest, HostTensor::ofIntegers(i32, int64_t(starts.size()), starts)};
}

} // namespace dropforge
