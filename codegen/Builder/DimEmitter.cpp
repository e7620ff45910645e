#include "codegen/Builder/DimEmitter.h"

namespace dropforge {

static Value emitAtom(ImplicitLocOpBuilder &builder, const Atom &atom,
                      function_ref<Value(const Atom &)> getVariable) {
  auto emit = [&](const Dim &dim) { return emitDim(builder, dim, getVariable); };
  if (atom.isVariable())
    return getVariable(atom);
  Value lhs = emit(atom.lhs);
  if (atom.kind == Atom::Min)
    return builder.createOrFold<arith::MinSIOp>(lhs, emit(atom.rhs));
  if (atom.kind == Atom::Max)
    return builder.createOrFold<arith::MaxSIOp>(lhs, emit(atom.rhs));
  if (atom.kind == Atom::Broadcast)
    return builder.createOrFold<arith::SelectOp>(
        builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, emit(1)), emit(atom.rhs),
        lhs);

  // The atom is a floor division. An arithmetic shift also rounds a negative number down.
  if (std::optional<int64_t> divisor = atom.rhs.getStatic();
      divisor && llvm::isPowerOf2_64(*divisor))
    return builder.createOrFold<arith::ShRSIOp>(lhs, emit(llvm::Log2_64(*divisor)));
  // An empty tensor can make a divisor zero. The quotient is then unused, but must not trap.
  Value divisor = emit(max(atom.rhs, 1));
  if (isKnownNonNegative(atom.lhs))
    return builder.createOrFold<arith::DivUIOp>(lhs, divisor);
  // For a negative x, floor(x / d) is ~(~x / d).
  Value sign = builder.createOrFold<arith::ShRSIOp>(lhs, emit(63));
  Value magnitude = builder.createOrFold<arith::XOrIOp>(lhs, sign);
  return builder.createOrFold<arith::XOrIOp>(
      builder.createOrFold<arith::DivUIOp>(magnitude, divisor), sign);
}

Value emitDim(ImplicitLocOpBuilder &builder, const Dim &dim,
              function_ref<Value(const Atom &)> getVariable) {
  auto constant = [&](int64_t value) { return arith::ConstantIndexOp::create(builder, value); };
  Value sum;
  auto add = [&](Value value) { sum = sum ? arith::AddIOp::create(builder, sum, value) : value; };
  for (const Term &term : dim.getTerms()) {
    Value product;
    for (const auto &atom : term.factors) {
      Value factor = emitAtom(builder, *atom, getVariable);
      product = product ? arith::MulIOp::create(builder, product, factor) : factor;
    }
    add(term.coefficient == 1
            ? product
            : arith::MulIOp::create(builder, product, constant(term.coefficient)));
  }
  if (!sum || dim.getConstantTerm() != 0)
    add(constant(dim.getConstantTerm()));
  return sum;
}

} // namespace dropforge
