#include "runtime/Training/WeightLayout.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"

#include <cstring>
#include <numeric>

namespace dropforge::runtime {
namespace {

int64_t countElements(const DfWeightLayout &layout) {
  return std::reduce(layout.sizes, layout.sizes + layout.rank, int64_t(1), std::multiplies());
}

/// Calls `visit` with each element's position in the file, and with its position in the stored
/// copy. Codes of that many `bits` count one each, also where they share a byte.
void forEachElement(const DfWeightLayout &layout, int64_t bits, auto visit) {
  // A row of a micro-panel of narrow codes has a word for each column. Code `k` of a word lies in
  // its byte `k % 4`, as field `k / 4`.
  int64_t depth = bits < 8 && layout.width > 0 ? 32 / bits : 1;
  int64_t count = countElements(layout), columns = layout.width > 0 ? layout.columns : count;
  int64_t width = layout.width > 0 ? layout.width : count;
  int64_t panelElements = (count / columns + depth - 1) / depth * depth * width;
  int64_t row = 0, rowStart = 0, column = 0, panel = 0, inPanel = 0;
  auto walk = [&](auto &self, int64_t loop, int64_t position) -> void {
    if (loop < layout.rank) {
      for (int64_t step = 0; step < layout.sizes[loop]; ++step)
        self(self, loop + 1, position + step * layout.strides[loop]);
      return;
    }
    visit(position, panel * panelElements + rowStart + inPanel * depth);
    if (++inPanel == width) {
      inPanel = 0;
      ++panel;
    }
    if (++column == columns) {
      column = panel = inPanel = 0;
      int64_t k = ++row % depth;
      rowStart = (row - k) * width + k % 4 * (depth / 4) + k / 4;
    }
  };
  walk(walk, 0, 0);
}

/// `widen` turns the bits of a stored element into those of the file's.
template <typename Stored>
std::string restore(const DfWeightLayout &layout, const char *stored, auto widen) {
  std::string bytes(countElements(layout) * sizeof widen(Stored()), '\0');
  forEachElement(layout, 8, [&](int64_t position, int64_t source) {
    Stored element;
    std::memcpy(&element, stored + source * sizeof element, sizeof element);
    auto wide = widen(element);
    std::memcpy(&bytes[position * sizeof wide], &wide, sizeof wide);
  });
  return bytes;
}

std::string restoreCodes(const DfWeightLayout &layout, const char *stored, int64_t bits) {
  std::string codes(countElements(layout), '\0');
  unsigned flip = layout.is_flipped ? 1U << (bits - 1) : 0;
  int64_t storedBits = layout.stored_type == layout.element_type ? 8 : bits;
  forEachElement(layout, storedBits, [&](int64_t position, int64_t source) {
    codes[position] =
        char(uint8_t(stored[source * storedBits / 8]) >> (source * storedBits % 8) ^ flip);
  });
  return packSubByteElements(codes, bits);
}

} // namespace

std::string undoLayout(const DfWeightLayout &layout, const char *stored) {
  auto keep = [](auto element) { return element; };
  if (layout.element_type == DF_FLOAT32 && layout.stored_type == DF_FLOAT16)
    return restore<_Float16>(layout, stored, [](_Float16 half) { return float(half); });
  if (layout.element_type == DF_FLOAT32 && layout.stored_type == DF_BFLOAT16)
    return restore<uint16_t>(layout, stored, [](uint16_t half) { return uint32_t(half) << 16; });
  switch (size_t bits = findElement(layout.element_type)->bits) {
  case 8:
    return restore<uint8_t>(layout, stored, keep);
  case 16:
    return restore<uint16_t>(layout, stored, keep);
  case 32:
    return restore<uint32_t>(layout, stored, keep);
  case 64:
    return restore<uint64_t>(layout, stored, keep);
  default:
    return restoreCodes(layout, stored, int64_t(bits));
  }
}

} // namespace dropforge::runtime
