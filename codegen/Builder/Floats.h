// C's operators on vectors of floats, for writing formulas.

#ifndef DROPFORGE_CODEGEN_BUILDER_FLOATS_H
#define DROPFORGE_CODEGEN_BUILDER_FLOATS_H

#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/Bits.h"

namespace dropforge {

/// An IR value that is a vector of `f32` or `f64`. The right operand of an operator is another
/// vector, or a number that is used in every lane.
class Floats {
public:
  Floats(ImplicitLocOpBuilder &builder, Value vector) : builder(&builder), vector(vector) {}
  operator Value() const { return vector; }

  /// `other` as a vector of this one's type.
  Floats like(Value other) const { return {*builder, other}; }
  Floats like(double other) const { return like(getMath().splat(other, getLaneCount(vector))); }

  /// Applies an op of the `arith` or the `math` dialect.
  template <typename Op>
  Floats apply(auto... others) const {
    return like(Op::create(*builder, vector, Value(like(others))...).getResult());
  }
  Floats operator+(auto other) const { return apply<arith::AddFOp>(other); }
  Floats operator-(auto other) const { return apply<arith::SubFOp>(other); }
  Floats operator*(auto other) const { return apply<arith::MulFOp>(other); }
  Floats operator/(auto other) const { return apply<arith::DivFOp>(other); }
  Floats multiplyAdd(auto factor, auto addend) const {
    return apply<vector::FMAOp>(factor, addend);
  }
  Floats abs() const { return apply<math::AbsFOp>(); }
  Floats sqrt() const { return apply<math::SqrtOp>(); }
  Floats withSignOf(Floats other) const { return apply<math::CopySignOp>(other); }
  /// A NaN stays.
  Floats clamp(double lowest, double highest) const {
    Value raised = getMath().binary(BinaryKind::Max, vector, like(lowest));
    return like(getMath().binary(BinaryKind::Min, raised, like(highest)));
  }

  /// The polynomial in this vector, by Horner's rule. The constant term comes first.
  Floats evaluate(ArrayRef<double> coefficients) const {
    Floats total = like(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      total = total.multiplyAdd(*this, coefficient);
    return total;
  }

  /// A vector of `i1`.
  Bits compare(Predicate predicate, auto other) const {
    return {*builder, getMath().compare(predicate, vector, like(other))};
  }
  /// This vector where `condition` holds, and `otherwise` elsewhere.
  Floats where(Value condition, auto otherwise) const {
    return like(getMath().select(condition, vector, like(otherwise)));
  }

  Floats toF32() const { return like(getMath().cast(vector, builder->getF32Type())); }
  Floats toF64() const { return like(getMath().cast(vector, builder->getF64Type())); }
  Bits toBits() const {
    Type integer = builder->getIntegerType(getElementType(vector).getIntOrFloatBitWidth());
    return Bits(*builder, vector).to<arith::BitcastOp>(integer);
  }
  /// The floats of this vector's type that have these `bits`.
  Floats fromBits(Bits bits) const {
    return like(bits.to<arith::BitcastOp>(getElementType(vector)));
  }

private:
  Arithmetic getMath() const { return {*builder, getElementType(vector)}; }

  ImplicitLocOpBuilder *builder;
  Value vector;
};

} // namespace dropforge

#endif
