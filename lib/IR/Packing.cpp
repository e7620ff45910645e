#include "dropforge/IR/Packing.h"

namespace dropforge {

Packing Packing::of(MicroKernelAttr microKernel) {
  if (!microKernel)
    return {};
  return {microKernel.getPackingDepth(), 8 / microKernel.getBits()};
}

Packing Packing::of(Type elementType, int64_t depth) {
  return {depth,
          depth > 1 && isSubByteInteger(elementType) ? 8 / elementType.getIntOrFloatBitWidth() : 1};
}

int64_t Packing::getWidth(Value packed) const {
  Shape shape = dropforge::getShape(packed);
  return shape.empty() ? 0 : shape.back().getStatic().value_or(0) / getColumnElements();
}

Shape Packing::getShape(ArrayRef<Dim> matrix, int64_t width) const {
  Shape shape(matrix.drop_back(2));
  shape.append({ceilDiv(matrix.back(), width), ceilDiv(matrix[matrix.size() - 2], depth),
                width * getColumnElements()});
  return shape;
}

Type Packing::getElementType(Type unpacked) const {
  return valuesPerElement == 1 ? unpacked
                               : IntegerType::get(unpacked.getContext(), 8, IntegerType::Unsigned);
}

} // namespace dropforge
