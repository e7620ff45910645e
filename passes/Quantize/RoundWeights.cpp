#include "passes/Quantize/RoundWeights.h"

namespace dropforge {
namespace {

/// A dense matrix of `f32`.
class Floats {
public:
  explicit Floats(const HostTensor &matrix)
      : rows(matrix.getShape()[0]), columns(matrix.getShape()[1]),
        builder(matrix.getElementType().getContext()), dense(matrix.dense()) {
    if (matrix.getElementType().isF32())
      return;
    HostTensor wide(builder.getF32Type(), matrix.getShape());
    ElementCodec codec(matrix.getElementType());
    int64_t bytes = getElementBytes(matrix.getElementType());
    for (int64_t at : llvm::seq(rows * columns))
      getData<float>(wide)[at] = float(codec.readFloat(&dense.getBytes()[at * bytes]));
    dense = wide;
  }

  template <typename Element>
  static Element *getData(const HostTensor &tensor) {
    return reinterpret_cast<Element *>(tensor.getMutableData());
  }
  ArrayRef<float> getRow(int64_t row) const {
    return {getData<float>(dense) + row * columns, size_t(columns)};
  }
  bool isFinite() const {
    return llvm::all_of(ArrayRef(getData<float>(dense), rows * columns),
                        [](float value) { return std::isfinite(value); });
  }

  int64_t rows, columns;
  Builder builder;

private:
  HostTensor dense;
};

/// The code nearest to `value / scale`. Adding and subtracting 1.5 * 2^23 rounds without a call, so
/// that loops over this can be vectorised.
float findCode(float value, float scale, float lowest, float highest) {
  float quotient = scale == 0 ? 0 : value / scale;
  return std::clamp(quotient, lowest, highest) + 0x1.8p23F - 0x1.8p23F;
}

/// The scale for one block of each column that gives the least squared error, among a few that give
/// the block's extreme a code near -8. That end of the range has one code more than the other.
SmallVector<float> chooseBlockScales(const Floats &weights, int64_t first, int64_t end) {
  SmallVector<float> extremes(weights.columns), best(weights.columns), scales(weights.columns);
  SmallVector<float> leastErrors(weights.columns, INFINITY), errors;
  for (int64_t row : llvm::seq(first, end))
    for (auto [extreme, value] : llvm::zip(extremes, weights.getRow(row)))
      extreme = std::abs(value) > std::abs(extreme) ? value : extreme;
  for (float code : {-8.0F, -7.5F, -8.5F, -7.0F}) {
    // Clearing the low half of a float leaves a value that `bf16` holds.
    for (auto [scale, extreme] : llvm::zip(scales, extremes))
      scale = std::bit_cast<float>(std::bit_cast<uint32_t>(extreme / code) & 0xffff0000);
    errors.assign(weights.columns, 0);
    for (int64_t row : llvm::seq(first, end))
      for (auto [error, scale, value] : llvm::zip(errors, scales, weights.getRow(row))) {
        float difference = findCode(value, scale, -8, 7) * scale - value;
        error += difference * difference;
      }
    for (auto [least, error, chosen, scale] : llvm::zip(leastErrors, errors, best, scales))
      if (error < least || chosen == 0) {
        least = error;
        chosen = scale;
      }
  }
  return best;
}

} // namespace

std::optional<RoundedWeights> roundByColumn(const HostTensor &matrix, int largestCode) {
  Floats weights(matrix);
  if (!weights.isFinite())
    return std::nullopt;
  RoundedWeights result = {HostTensor(weights.builder.getI8Type(), matrix.getShape()),
                           HostTensor(weights.builder.getF32Type(), {1, weights.columns})};
  MutableArrayRef scales(Floats::getData<float>(result.scales), weights.columns);
  auto limit = float(largestCode);
  for (int64_t row : llvm::seq(weights.rows))
    for (auto [scale, value] : llvm::zip(scales, weights.getRow(row)))
      scale = std::max(scale, std::abs(value));
  for (float &scale : scales)
    scale /= limit;
  auto *code = Floats::getData<int8_t>(result.codes);
  for (int64_t row : llvm::seq(weights.rows))
    for (auto [scale, value] : llvm::zip(scales, weights.getRow(row)))
      *code++ = int8_t(findCode(value, scale, -limit, limit));
  return result;
}

std::optional<RoundedWeights> roundByRow(const HostTensor &matrix) {
  std::optional<RoundedWeights> transposed = roundByColumn(matrix.transpose({1, 0}), INT8_MAX);
  if (!transposed)
    return std::nullopt;
  return RoundedWeights{transposed->codes.transpose({1, 0}), transposed->scales.transpose({1, 0})};
}

std::optional<RoundedWeights> roundByBlock(const HostTensor &matrix, int64_t block) {
  Floats weights(matrix);
  if (!weights.isFinite())
    return std::nullopt;
  RoundedWeights result = {
      HostTensor(weights.builder.getIntegerType(4), matrix.getShape()),
      HostTensor(weights.builder.getBF16Type(),
                 {llvm::divideCeilSigned(weights.rows, block), weights.columns})};
  auto *code = Floats::getData<uint8_t>(result.codes);
  auto *stored = Floats::getData<uint16_t>(result.scales);
  for (int64_t first = 0; first < weights.rows; first += block) {
    int64_t end = std::min(first + block, weights.rows);
    SmallVector<float> scales = chooseBlockScales(weights, first, end);
    for (float scale : scales)
      *stored++ = std::bit_cast<uint32_t>(scale) >> 16;
    for (int64_t row : llvm::seq(first, end))
      for (auto [scale, value] : llvm::zip(scales, weights.getRow(row)))
        *code++ = int(findCode(value, scale, -8, 7)) & 0xf;
  }
  return result;
}

} // namespace dropforge
