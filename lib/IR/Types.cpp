#include "dropforge/IR/Ops.h"

namespace dropforge {

static bool isElementType(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return !integer.isSigned() && (llvm::is_contained({8U, 16U, 32U, 64U}, integer.getWidth()) ||
                                   integer.isSignlessInteger(1));
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64();
}

bool isGraphTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !isElementType(tensor.getElementType()))
    return false;
  return tensor.hasStaticShape() ? !tensor.getEncoding()
                                 : isa_and_nonnull<DimsAttr>(tensor.getEncoding());
}

RankedTensorType getTensorType(ArrayRef<Dim> shape, Type elementType) {
  if (std::optional<SmallVector<int64_t>> sizes = getStatic(shape))
    return RankedTensorType::get(*sizes, elementType);
  auto sizes = llvm::map_to_vector(
      shape, [](const Dim &dim) { return dim.getStatic().value_or(ShapedType::kDynamic); });
  return RankedTensorType::get(sizes, elementType, DimsAttr::get(elementType.getContext(), shape));
}

RankedTensorType getMaskType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(IntegerType::get(type.getContext(), 1)) : nullptr;
}

Shape getShape(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  if (auto dims = dyn_cast_or_null<DimsAttr>(tensor.getEncoding()))
    return Shape(dims.getDims());
  return Shape(tensor.getShape());
}

Dim getByteSize(Value value) { return getElementCount(value) * getElementBytes(value.getType()); }

int64_t getElementBytes(Type type) {
  return llvm::divideCeil(getElementTypeOrSelf(type).getIntOrFloatBitWidth(), 8);
}

std::string getElementName(Type type) {
  if (isBool(type))
    return "bool";
  const char *family = getElementTypeOrSelf(type).isBF16() ? "bfloat"
                       : isFloat(type)                     ? "float"
                       : isUnsigned(type)                  ? "uint"
                                                           : "int";
  return family + std::to_string(8 * getElementBytes(type));
}

int64_t getOnnxNumber(Type type) {
  static const llvm::StringMap<int64_t> numbers = {
      {"float32", 1}, {"uint8", 2},   {"int8", 3},     {"uint16", 4},   {"int16", 5},
      {"int32", 6},   {"int64", 7},   {"bool", 9},     {"float16", 10}, {"float64", 11},
      {"uint32", 12}, {"uint64", 13}, {"bfloat16", 16}};
  return numbers.at(getElementName(type));
}

SmallVector<int64_t> invert(ArrayRef<int64_t> permutation) {
  SmallVector<int64_t> inverse(permutation.size());
  for (auto [position, axis] : llvm::enumerate(permutation))
    inverse[axis] = int64_t(position);
  return inverse;
}

bool keepsElementOrder(ArrayRef<Dim> shape, ArrayRef<int64_t> permutation) {
  return llvm::is_sorted(
      llvm::filter_to_vector(permutation, [&](int64_t axis) { return shape[axis] != 1; }));
}

bool isPermutation(ArrayRef<int64_t> values, int64_t rank) {
  SmallVector<int64_t> sorted(values);
  llvm::sort(sorted);
  return llvm::equal(sorted, llvm::seq(rank));
}

} // namespace dropforge
