// The meaning of each elementwise op, on vectors.

#ifndef DROPFORGE_CODEGEN_BUILDER_ARITHMETIC_H
#define DROPFORGE_CODEGEN_BUILDER_ARITHMETIC_H

#include "codegen/Dialects.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"

namespace dropforge {

/// Computes with elements of one of the graph's types. In registers an integer has no sign and
/// at least 8 bits, and a smaller float is an `f32`.
class Arithmetic {
public:
  Arithmetic(ImplicitLocOpBuilder &builder, Type elementType)
      : builder(builder), type(elementType) {}

  Type getRegisterType() const;
  Value splat(double value, int64_t lanes);
  Value splatInteger(int64_t value, int64_t lanes);
  /// The value that leaves the other operand of `kind` unchanged.
  Value identity(BinaryKind kind, int64_t lanes);

  Value fromStorage(Value stored);
  Value toStorage(Value value);
  /// Drops the precision that the type lacks, as a cast to it must.
  Value round(Value value);

  Value unary(UnaryKind kind, Value x);
  /// An integer divisor must not be zero.
  Value binary(BinaryKind kind, Value x, Value y);
  Value compare(Predicate predicate, Value x, Value y);
  Value cast(Value x, Type resultType);
  /// A vector of `i64` in this type.
  Value fromIndices(Value x) { return Arithmetic(builder, builder.getI64Type()).cast(x, type); }
  /// Combines the lanes into a vector of one.
  Value combineLanes(BinaryKind kind, Value x);

  Value add(Value x, Value y) { return binary(BinaryKind::Add, x, y); }
  Value sub(Value x, Value y) { return binary(BinaryKind::Sub, x, y); }
  Value mul(Value x, Value y) { return binary(BinaryKind::Mul, x, y); }
  Value div(Value x, Value y) { return binary(BinaryKind::Div, x, y); }
  Value multiplyAdd(Value x, Value y, Value addend);
  Value select(Value condition, Value x, Value y) {
    return create<arith::SelectOp>(condition, x, y);
  }

private:
  template <typename Op, typename... Arguments>
  Value create(Arguments... arguments) {
    return builder.createOrFold<Op>(arguments...);
  }
  Value like(double value, Value x);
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
