#include "lib/IR/Eval/PackMatrix.h"

namespace dropforge {
namespace {

/// Packs with a depth of 1, as one strided copy for each micro-panel.
HostTensor copyPanels(const HostTensor &input, ArrayRef<int64_t> shape) {
  int64_t panelAxis = int64_t(shape.size()) - 3, width = shape.back();
  if (input.compact().getElementCount() == 1 && input.getShape().back() % width == 0)
    return input.reshape(shape);
  SmallVector<int64_t> onePanel(input.getShape());
  onePanel.insert(onePanel.begin() + panelAxis, 1);
  HostTensor matrix = input.reshape(onePanel), result(input.getElementType(), shape);
  for (int64_t panel : llvm::seq(shape[panelAxis])) {
    int64_t columns = std::min(width, onePanel.back() - panel * width);
    matrix.narrow(panelAxis + 2, panel * width, columns)
        .copyTo(result.narrow(panelAxis, panel, 1).narrow(panelAxis + 2, 0, columns));
  }
  return result;
}

/// Spreads each row of the dense `matrix` over the micro-panels of `result`, which holds zeros.
template <typename Element>
void interleaveRows(const HostTensor &matrix, Packing packing, const HostTensor &result) {
  ArrayRef<int64_t> packed = result.getShape().take_back(3);
  int64_t columns = matrix.getShape().back(), depth = matrix.getShape().drop_back().back();
  int64_t stride = packing.getColumnElements(), width = packed[2] / stride;
  int64_t bits = 8 * int64_t(sizeof(Element)) / packing.valuesPerElement;
  auto mask = Element(llvm::maxUIntN(bits));
  const auto *from = reinterpret_cast<const Element *>(matrix.getBytes().data());
  for (int64_t row : llvm::seq(llvm::product_of(matrix.getShape().drop_back()))) {
    int64_t batch = row / depth, k = row % depth, inRow = k % packing.depth;
    int64_t shift = inRow / stride * bits;
    for (int64_t panel : llvm::seq(packed[0])) {
      Element *to = reinterpret_cast<Element *>(result.getMutableData()) +
                    ((batch * packed[0] + panel) * packed[1] + k / packing.depth) * packed[2] +
                    inRow % stride;
      for (int64_t column : llvm::seq(std::min(width, columns - panel * width)))
        to[column * stride] |= Element((*from++ & mask) << shift);
    }
  }
}

} // namespace

HostTensor packMatrix(const HostTensor &matrix, Packing packing, Type elementType,
                      ArrayRef<int64_t> shape) {
  if (packing.depth == 1)
    return copyPanels(matrix, shape);
  HostTensor result(elementType, shape);
  auto *interleave =
      getElementBytes(elementType) == 1 ? interleaveRows<uint8_t> : interleaveRows<uint16_t>;
  interleave(matrix.dense(), packing, result);
  return result;
}

} // namespace dropforge
