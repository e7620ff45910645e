#include "codegen/Builder/DimEmitter.h"

namespace dropforge {
namespace {

struct DimEmitter {
  /// Computes `dim` as an `index` or an `i32`.
  Value emit(const Dim &dim, Type type) {
    if (dim.isStatic())
      return emitConstant(dim.getConstantTerm(), type);
    Type own = isNarrow && isNarrow(dim) ? Type(builder.getI32Type()) : builder.getIndexType();
    Value sum;
    auto add = [&](Value value) { sum = sum ? arith::AddIOp::create(builder, sum, value) : value; };
    for (const Term &term : dim.getTerms()) {
      Value product;
      for (const auto &atom : term.factors) {
        // A factor of a narrow sum may itself be a formula that needs all 64 bits.
        bool isWide = own.isInteger() && !isNarrow(Dim(atom));
        Value factor = convert(emitAtom(*atom, isWide ? builder.getIndexType() : own), own);
        product = product ? arith::MulIOp::create(builder, product, factor) : factor;
      }
      add(term.coefficient == 1
              ? product
              : arith::MulIOp::create(builder, product, emitConstant(term.coefficient, own)));
    }
    if (dim.getConstantTerm() != 0)
      add(emitConstant(dim.getConstantTerm(), own));
    return convert(sum, type);
  }

  Value emitAtom(const Atom &atom, Type type) {
    if (atom.isVariable())
      return getVariable(atom);
    Value lhs = emit(atom.lhs, type);
    if (atom.kind == Atom::Min)
      return builder.createOrFold<arith::MinSIOp>(lhs, emit(atom.rhs, type));
    if (atom.kind == Atom::Max)
      return builder.createOrFold<arith::MaxSIOp>(lhs, emit(atom.rhs, type));
    if (atom.kind == Atom::Broadcast)
      return builder.createOrFold<arith::SelectOp>(
          builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, lhs, emit(1, type)),
          emit(atom.rhs, type), lhs);

    // The atom is a floor division. An arithmetic shift also rounds a negative number down.
    if (std::optional<int64_t> divisor = atom.rhs.getStatic();
        divisor && llvm::isPowerOf2_64(*divisor))
      return builder.createOrFold<arith::ShRSIOp>(lhs, emit(llvm::Log2_64(*divisor), type));
    // An empty tensor can make a divisor zero. The quotient is then unused, but must not trap.
    Value divisor = emit(max(atom.rhs, 1), type);
    if (isKnownNonNegative(atom.lhs))
      return builder.createOrFold<arith::DivUIOp>(lhs, divisor);
    // For a negative x, floor(x / d) is ~(~x / d).
    Value sign = builder.createOrFold<arith::ShRSIOp>(lhs, emit(type.isIndex() ? 63 : 31, type));
    Value magnitude = builder.createOrFold<arith::XOrIOp>(lhs, sign);
    return builder.createOrFold<arith::XOrIOp>(
        builder.createOrFold<arith::DivUIOp>(magnitude, divisor), sign);
  }

  Value emitConstant(int64_t value, Type type) {
    return arith::ConstantOp::create(builder, builder.getIntegerAttr(type, value));
  }

  Value convert(Value value, Type type) {
    return value.getType() == type ? value : arith::IndexCastOp::create(builder, type, value);
  }

  ImplicitLocOpBuilder &builder;
  function_ref<Value(const Atom &)> getVariable;
  function_ref<bool(const Dim &)> isNarrow;
};

} // namespace

Value emitDim(ImplicitLocOpBuilder &builder, const Dim &dim,
              function_ref<Value(const Atom &)> getVariable,
              function_ref<bool(const Dim &)> isNarrow) {
  return DimEmitter{builder, getVariable, isNarrow}.emit(dim, builder.getIndexType());
}

} // namespace dropforge
