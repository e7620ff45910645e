// The arithmetic of each elementwise op of the `df` dialect, on vectors.
//
// An element has three types. Its graph type is the tensor's, such as `ui8` or `f16`. Its storage
// type is what a buffer holds (see `getStorageType`). Its register type is what arithmetic uses: an
// integer is signless and has at least 8 bits, a boolean is an `i1`, and a float of under 32 bits
// is an `f32`.

#ifndef DROPFORGE_CODEGEN_BUILDER_ARITHMETIC_H
#define DROPFORGE_CODEGEN_BUILDER_ARITHMETIC_H

#include "codegen/Dialects.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"

namespace dropforge {

/// Emits arithmetic on vectors whose elements have one graph type. The vectors have the register
/// type, so it is this class that knows whether an integer is signed.
class Arithmetic {
public:
  Arithmetic(ImplicitLocOpBuilder &builder, Type elementType)
      : builder(builder), type(elementType) {}

  Type getRegisterType() const;
  /// A constant with `value` in each of `lanes` lanes.
  Value splat(double value, int64_t lanes);
  /// A `splat` for integers that a `double` cannot hold exactly.
  Value splatInteger(int64_t value, int64_t lanes);
  /// The identity element of `kind`, with which a reduction starts.
  Value identity(BinaryKind kind, int64_t lanes);

  /// Converts a vector that was loaded from a buffer to the register type.
  Value fromStorage(Value stored);
  /// Converts a vector of the register type for storing in a buffer.
  Value toStorage(Value value);
  /// Rounds away the precision that the register type has and the graph type lacks. The result of a
  /// `df.cast` needs that even if it is never stored.
  Value round(Value value);

  Value unary(UnaryKind kind, Value x);
  /// For an integer division, the caller must have checked that no lane of `y` is zero.
  Value binary(BinaryKind kind, Value x, Value y);
  /// One min or max instruction, which gives `x` if either operand is NaN.
  Value takeExtreme(BinaryKind kind, Value x, Value y);
  Value compare(Predicate predicate, Value x, Value y);
  /// Converts `x` from this graph type to the graph type `resultType`. A float that is out of an
  /// integer's range saturates, and NaN becomes 0.
  Value cast(Value x, Type resultType);
  /// Rounds the `f32` `x` to this integer type, adds `zero`, and saturates.
  Value roundSaturate(Value x, Value zero);
  /// The same codes as `f32`, which is cheaper than converting them.
  Value roundSaturateAsFloat(Value x, Value zero);
  /// Converts a vector of `i64` to this type.
  Value fromIndices(Value x) { return Arithmetic(builder, builder.getI64Type()).cast(x, type); }
  /// Reduces the lanes of `x` pairwise, to a vector of one. Their number must be a power of two.
  Value combineLanes(BinaryKind kind, Value x);

  Value add(Value x, Value y) { return binary(BinaryKind::Add, x, y); }
  Value sub(Value x, Value y) { return binary(BinaryKind::Sub, x, y); }
  Value mul(Value x, Value y) { return binary(BinaryKind::Mul, x, y); }
  Value div(Value x, Value y) { return binary(BinaryKind::Div, x, y); }
  /// `x * y + addend`, in one instruction if the machine has it.
  Value multiplyAdd(Value x, Value y, Value addend);
  Value select(Value condition, Value x, Value y) {
    return create<arith::SelectOp>(condition, x, y);
  }

private:
  template <typename Op, typename... Arguments>
  Value create(Arguments... arguments) {
    return builder.createOrFold<Op>(arguments...);
  }
  /// A `splat` with as many lanes as `x`.
  Value splatLike(double value, Value x);
  Value log(Value x);
  Value gelu(Value x);
  Value softplus(Value x);
  Value roundToEven(Value x);
  Value divideIntegers(Value x, Value y);
  Value raiseInteger(Value x, Value y);
  Value castFloatToInteger(Value x, Type resultType);

  ImplicitLocOpBuilder &builder;
  Type type;
};

inline int64_t getLaneCount(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

} // namespace dropforge

#endif
