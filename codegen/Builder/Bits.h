// Vectors of unsigned integers with C's operators, for code that works on bits.

#ifndef DROPFORGE_CODEGEN_BUILDER_BITS_H
#define DROPFORGE_CODEGEN_BUILDER_BITS_H

#include "codegen/Dialects.h"

namespace dropforge {

class Words {
public:
  Words(ImplicitLocOpBuilder &builder, Value vector) : builder(&builder), vector(vector) {}
  operator Value() const { return vector; }

  /// The same type, filled with `value`.
  Words filled(uint64_t value) const {
    auto type = cast<VectorType>(vector.getType());
    APInt bits(type.getElementTypeBitWidth(), value);
    return {*builder, arith::ConstantOp::create(*builder, DenseElementsAttr::get(type, bits))};
  }

  /// Applies a cast op that keeps the number of lanes.
  template <typename Op>
  Words to(Type elementType) const {
    return {*builder,
            Op::create(*builder, cast<VectorType>(vector.getType()).clone(elementType), vector)};
  }

  template <typename Op>
  Words apply(Value other) const {
    return {*builder, Op::create(*builder, vector, other)};
  }
  template <typename Op>
  Words apply(uint64_t other) const {
    return apply<Op>(filled(other));
  }

  Words operator+(auto other) const { return apply<arith::AddIOp>(other); }
  Words operator-(auto other) const { return apply<arith::SubIOp>(other); }
  Words operator*(auto other) const { return apply<arith::MulIOp>(other); }
  Words operator&(auto other) const { return apply<arith::AndIOp>(other); }
  Words operator|(auto other) const { return apply<arith::OrIOp>(other); }
  Words operator^(auto other) const { return apply<arith::XOrIOp>(other); }
  Words operator<<(auto other) const { return apply<arith::ShLIOp>(other); }
  Words operator>>(auto other) const { return apply<arith::ShRUIOp>(other); }

  /// `below` in the lanes that are less than `bound`, and `otherwise` in the rest.
  Words choose(uint64_t bound, Value below, Value otherwise) const {
    Value isBelow =
        arith::CmpIOp::create(*builder, arith::CmpIPredicate::ult, vector, filled(bound));
    return {*builder, arith::SelectOp::create(*builder, isBelow, below, otherwise)};
  }

private:
  ImplicitLocOpBuilder *builder;
  Value vector;
};

} // namespace dropforge

#endif
