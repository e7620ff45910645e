#include "lib/Support/Adapters.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

namespace dropforge {
namespace {

struct Bfloat16 {
  Bfloat16() = default;
  /// Rounds to the nearest, and ties to even.
  explicit Bfloat16(double value) {
    auto wide = std::bit_cast<uint32_t>(float(value));
    bits = uint16_t((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
  }
  explicit operator double() const { return std::bit_cast<float>(uint32_t(bits) << 16); }

  uint16_t bits;
};

template <typename Element>
void addRow(std::span<const double> sums, char *row) {
  for (double sum : sums) {
    Element element;
    std::memcpy(&element, row, sizeof element);
    element = Element(double(element) + sum);
    std::memcpy(row, &element, sizeof element);
    row += sizeof element;
  }
}

std::vector<float> transpose(std::span<const float> matrix, size_t rows) {
  std::vector<float> result(matrix.size());
  size_t columns = matrix.size() / rows;
  for (size_t at = 0; at < matrix.size(); ++at)
    result[at % columns * rows + at / columns] = matrix[at];
  return result;
}

template <typename Element>
void addUpdate(const LowRankUpdate &update, char *weight) {
  std::vector<double> sums(update.a.size() / update.rank);
  for (size_t first = 0; first < update.b.size(); first += update.rank) {
    std::ranges::fill(sums, 0);
    for (size_t term = 0; term < update.rank; ++term) {
      double factor = update.scale * update.b[first + term];
      for (size_t column = 0; column < sums.size(); ++column)
        sums[column] += factor * update.a[term * sums.size() + column];
    }
    addRow<Element>(sums, weight);
    weight += sums.size() * sizeof(Element);
  }
}

} // namespace

void mergeAdapter(const LowRankUpdate &update, char *weight, DfElementType type,
                  bool isTransposed) {
  if (isTransposed) {
    std::vector<float> left = transpose(update.a, update.rank),
                       right = transpose(update.b, update.b.size() / update.rank);
    return mergeAdapter({right, left, update.rank, update.scale}, weight, type, false);
  }
  switch (type) {
  case DF_FLOAT16:
    return addUpdate<_Float16>(update, weight);
  case DF_BFLOAT16:
    return addUpdate<Bfloat16>(update, weight);
  case DF_FLOAT64:
    return addUpdate<double>(update, weight);
  default:
    return addUpdate<float>(update, weight);
  }
}

} // namespace dropforge
