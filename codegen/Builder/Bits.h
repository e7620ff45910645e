// C's operators on vectors of unsigned integers, for generating code that manipulates bits.

#ifndef DROPFORGE_CODEGEN_BUILDER_BITS_H
#define DROPFORGE_CODEGEN_BUILDER_BITS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// An IR value that is a vector of integers. Each operator emits one `arith` op. Its right operand
/// is another vector, or a number that is used in every lane. `>>` is a logical shift.
class Bits {
public:
  Bits(ImplicitLocOpBuilder &builder, Value vector) : builder(&builder), vector(vector) {}
  operator Value() const { return vector; }

  /// A constant of the same type, with `value` in every lane.
  Bits splat(uint64_t value) const {
    auto type = cast<VectorType>(vector.getType());
    APInt bits(type.getElementTypeBitWidth(), value);
    return {*builder, arith::ConstantOp::create(*builder, DenseElementsAttr::get(type, bits))};
  }

  /// Applies the cast `Op`, which changes the element type and keeps the number of lanes.
  template <typename Op>
  Bits to(Type elementType) const {
    return {*builder,
            Op::create(*builder, cast<VectorType>(vector.getType()).clone(elementType), vector)};
  }

  /// Applies the binary `Op`, for those that have no operator here.
  template <typename Op>
  Bits apply(Value other) const {
    return {*builder, Op::create(*builder, vector, other)};
  }
  template <typename Op>
  Bits apply(uint64_t other) const {
    return apply<Op>(splat(other));
  }

  Bits operator+(auto other) const { return apply<arith::AddIOp>(other); }
  Bits operator-(auto other) const { return apply<arith::SubIOp>(other); }
  Bits operator*(auto other) const { return apply<arith::MulIOp>(other); }
  Bits operator&(auto other) const { return apply<arith::AndIOp>(other); }
  Bits operator|(auto other) const { return apply<arith::OrIOp>(other); }
  Bits operator^(auto other) const { return apply<arith::XOrIOp>(other); }
  Bits operator<<(auto other) const { return apply<arith::ShLIOp>(other); }
  Bits operator>>(auto other) const { return apply<arith::ShRUIOp>(other); }

  /// A vector of `i1` for `*this < bound`, with an unsigned comparison.
  Value isBelow(uint64_t bound) const {
    return arith::CmpIOp::create(*builder, arith::CmpIPredicate::ult, vector, splat(bound));
  }
  Bits selectIfBelow(uint64_t bound, Value below, Value otherwise) const {
    return {*builder, arith::SelectOp::create(*builder, isBelow(bound), below, otherwise)};
  }

private:
  ImplicitLocOpBuilder *builder;
  Value vector;
};

} // namespace dropforge

#endif
