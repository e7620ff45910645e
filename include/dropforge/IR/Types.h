// Tensor types, seen through their symbolic shapes.

#ifndef DROPFORGE_IR_TYPES_H
#define DROPFORGE_IR_TYPES_H

#include "dropforge/IR/Dim.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace dropforge {

/// Whether `type` is a ranked tensor of a supported element type, with every size spelled out.
bool isGraphTensor(Type type);

RankedTensorType getTensorType(ArrayRef<Dim> shape, Type elementType);
/// The boolean tensor with the shape of `type`.
RankedTensorType getMaskType(Type type);

Shape getShape(Type type);
inline Shape getShape(Value value) { return getShape(value.getType()); }
inline int64_t getRank(Value value) { return cast<RankedTensorType>(value.getType()).getRank(); }
inline Type getElementType(Value value) { return getElementTypeOrSelf(value); }
inline Dim getElementCount(Value value) { return product(getShape(value)); }
Dim getByteSize(Value value);

// The queries on element types take either an element type or a tensor of it. The dialect treats
// signless integers as signed.
inline bool isFloat(Type type) { return isa<FloatType>(getElementTypeOrSelf(type)); }
inline bool isBool(Type type) { return getElementTypeOrSelf(type).isInteger(1); }
inline bool isInteger(Type type) { return !isFloat(type) && !isBool(type); }
inline bool isHalf(Type type) {
  return isa<mlir::Float16Type, mlir::BFloat16Type>(getElementTypeOrSelf(type));
}
/// The floats of 8 bits or less and the integers of less, which are only moved, compared and cast.
inline bool isNarrow(Type type) {
  return !isBool(type) &&
         getElementTypeOrSelf(type).getIntOrFloatBitWidth() < (isFloat(type) ? 16U : 8U);
}
inline bool isByteInteger(Type type) { return getElementTypeOrSelf(type).isInteger(8); }
inline bool isSubByteInteger(Type type) { return isInteger(type) && isNarrow(type); }
/// A float that has arithmetic, and so can have a gradient.
inline bool isWideFloat(Type type) { return isFloat(type) && !isNarrow(type); }
/// A float that is computed in `f32`.
inline bool isSmallFloat(Type type) { return isHalf(type) || (isFloat(type) && isNarrow(type)); }
inline bool isUnsigned(Type type) {
  return getElementTypeOrSelf(type).isUnsignedInteger() || isBool(type);
}
/// The bytes of one element. A boolean or a narrow type takes a whole byte, and has its bits at the
/// low end.
int64_t getElementBytes(Type type);
/// `f32` for a half-precision type, and otherwise the type itself. The steps inside one op use it,
/// so that they do not overflow or round as half precision would.
inline Type widenHalf(Type elementType) {
  return isHalf(elementType) ? mlir::Float32Type::get(elementType.getContext()) : elementType;
}
/// The lowest and the highest value of an integer type of under 64 bits.
std::pair<int64_t, int64_t> getIntegerRange(Type type);
/// The name that NumPy users know, such as `float32`.
std::string getElementName(Type type);
/// The element type's number in ONNX's `TensorProto.DataType`, which the runtime uses too.
int64_t getOnnxNumber(Type type);
/// Null if no supported type has that number.
Type findElementType(MLIRContext *context, int64_t onnxNumber);

/// Element `i` of the result is `values[permutation[i]]`.
template <typename Range>
auto permute(const Range &values, ArrayRef<int64_t> permutation) {
  return llvm::map_to_vector<4>(permutation, [&](int64_t axis) { return values[axis]; });
}
/// The permutation that undoes `permutation`.
SmallVector<int64_t> invert(ArrayRef<int64_t> permutation);
/// Whether transposing a tensor of `shape` moves only axes of size 1.
bool keepsElementOrder(ArrayRef<Dim> shape, ArrayRef<int64_t> permutation);
bool isPermutation(ArrayRef<int64_t> values, int64_t rank);

} // namespace dropforge

#endif
