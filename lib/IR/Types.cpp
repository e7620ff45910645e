#include "dropforge/IR/Conventions.h"

namespace dropforge {

namespace {

struct ElementInfo {
  int64_t onnxNumber;
  StringLiteral name;
  Type (*get)(MLIRContext *);
};

template <typename Float>
Type getFloat(MLIRContext *context) {
  return Float::get(context);
}

template <unsigned Bits, IntegerType::SignednessSemantics Sign = IntegerType::Signless>
Type getInteger(MLIRContext *context) {
  return IntegerType::get(context, Bits, Sign);
}

/// Lookups search this table in order, so the commonest types come first.
constexpr auto elements = std::to_array<ElementInfo>({
    {1, "float32", getFloat<mlir::Float32Type>},
    {7, "int64", getInteger<64>},
    {9, "bool", getInteger<1>},
    {6, "int32", getInteger<32>},
    {11, "float64", getFloat<mlir::Float64Type>},
    {10, "float16", getFloat<mlir::Float16Type>},
    {16, "bfloat16", getFloat<mlir::BFloat16Type>},
    {2, "uint8", getInteger<8, IntegerType::Unsigned>},
    {3, "int8", getInteger<8>},
    {4, "uint16", getInteger<16, IntegerType::Unsigned>},
    {5, "int16", getInteger<16>},
    {12, "uint32", getInteger<32, IntegerType::Unsigned>},
    {13, "uint64", getInteger<64, IntegerType::Unsigned>},
    {17, "float8_e4m3fn", getFloat<mlir::Float8E4M3FNType>},
    {18, "float8_e4m3fnuz", getFloat<mlir::Float8E4M3FNUZType>},
    {19, "float8_e5m2", getFloat<mlir::Float8E5M2Type>},
    {20, "float8_e5m2fnuz", getFloat<mlir::Float8E5M2FNUZType>},
    {21, "uint4", getInteger<4, IntegerType::Unsigned>},
    {22, "int4", getInteger<4>},
    {23, "float4_e2m1fn", getFloat<mlir::Float4E2M1FNType>},
    {24, "float8_e8m0fnu", getFloat<mlir::Float8E8M0FNUType>},
    {25, "uint2", getInteger<2, IntegerType::Unsigned>},
    {26, "int2", getInteger<2>},
});

const ElementInfo *findElement(Type type) {
  for (const ElementInfo &element : elements)
    if (element.get(type.getContext()) == getElementTypeOrSelf(type))
      return &element;
  return nullptr;
}

} // namespace

bool isGraphTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !findElement(tensor))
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

std::pair<int64_t, int64_t> getIntegerRange(Type type) {
  unsigned bits = getElementTypeOrSelf(type).getIntOrFloatBitWidth();
  if (isUnsigned(type))
    return {0, llvm::maxUIntN(bits)};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

std::string getElementName(Type type) { return findElement(type)->name.str(); }

int64_t getOnnxNumber(Type type) { return findElement(type)->onnxNumber; }

Type findElementType(MLIRContext *context, int64_t onnxNumber) {
  const auto *found = std::ranges::find(elements, onnxNumber, &ElementInfo::onnxNumber);
  return found == elements.end() ? nullptr : found->get(context);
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
