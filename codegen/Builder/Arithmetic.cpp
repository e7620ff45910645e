#include "codegen/Builder/Arithmetic.h"

#include "codegen/Builder/Bits.h"
#include "codegen/Builder/SmallFloats.h"
#include "dropforge/IR/Ops/Elementwise.h"

#include <numbers>

namespace dropforge {
namespace {

VectorType withElements(Value vector, Type elementType) {
  return VectorType::get(getLaneCount(vector), elementType);
}

} // namespace

Type Arithmetic::getRegisterType() const {
  if (isFloat(type))
    return isSmallFloat(type) ? builder.getF32Type() : type;
  return builder.getIntegerType(isNarrow(type) ? 8 : type.getIntOrFloatBitWidth());
}

Value Arithmetic::splat(double value, int64_t lanes) {
  if (!isFloat(type))
    return splatInteger(int64_t(value), lanes);
  Attribute element = builder.getFloatAttr(getRegisterType(), value);
  return arith::ConstantOp::create(
      builder, DenseElementsAttr::get(VectorType::get(lanes, getRegisterType()), element));
}

Value Arithmetic::splatInteger(int64_t value, int64_t lanes) {
  APInt element = APInt(64, value).trunc(getRegisterType().getIntOrFloatBitWidth());
  return arith::ConstantOp::create(
      builder, DenseElementsAttr::get(VectorType::get(lanes, getRegisterType()), element));
}

Value Arithmetic::splatLike(double value, Value x) { return splat(value, getLaneCount(x)); }

Value Arithmetic::identity(BinaryKind kind, int64_t lanes) {
  if (kind != BinaryKind::Min && kind != BinaryKind::Max)
    return splat(kind == BinaryKind::Mul ? 1 : 0, lanes);
  if (isFloat(type))
    return splat(kind == BinaryKind::Min ? HUGE_VAL : -HUGE_VAL, lanes);
  int64_t highest =
      isUnsigned(type) ? -1 : llvm::maxIntN(getRegisterType().getIntOrFloatBitWidth());
  return splatInteger(kind == BinaryKind::Min ? highest : ~highest, lanes);
}

Value Arithmetic::fromStorage(Value stored) {
  if (isBool(type))
    return Arithmetic(builder, builder.getI8Type()).cast(stored, type);
  // `--df-expand-math` replaces the conversions of half precision, here and in `toStorage`, if the
  // machine has no instructions for them.
  if (type.isF16())
    return Bits(builder, stored).to<arith::BitcastOp>(type).to<arith::ExtFOp>(builder.getF32Type());
  if (isSmallFloat(type))
    return decodeSmallFloat(builder, type, stored);
  if (!isNarrow(type))
    return stored;
  // An integer of under 8 bits sits in the low bits of its byte. Extend it to the whole byte.
  uint64_t unused = 8 - type.getIntOrFloatBitWidth();
  Bits shifted = Bits(builder, stored) << unused;
  return isUnsigned(type) ? shifted >> unused : shifted.apply<arith::ShRSIOp>(unused);
}

Value Arithmetic::toStorage(Value value) {
  if (isBool(type))
    return cast(value, builder.getI8Type());
  if (isHalf(type))
    return Bits(builder, value)
        .to<arith::TruncFOp>(type)
        .to<arith::BitcastOp>(builder.getI16Type());
  if (isSmallFloat(type))
    return encodeSmallFloat(builder, type, value);
  return isNarrow(type) ? Bits(builder, value) & llvm::maxUIntN(type.getIntOrFloatBitWidth())
                        : value;
}

Value Arithmetic::round(Value value) {
  return isHalf(type) || isNarrow(type) ? fromStorage(toStorage(value)) : value;
}

Value Arithmetic::unary(UnaryKind kind, Value x) {
  switch (kind) {
  case UnaryKind::Not:
    return binary(BinaryKind::Xor, x, splatLike(-1, x));
  case UnaryKind::Neg:
    return isFloat(type) ? create<arith::NegFOp>(x) : sub(splatLike(0, x), x);
  case UnaryKind::Abs:
    if (isFloat(type))
      return create<math::AbsFOp>(x);
    return isUnsigned(type) ? x : binary(BinaryKind::Max, x, unary(UnaryKind::Neg, x));
  case UnaryKind::Relu:
    return binary(BinaryKind::Max, x, splatLike(0, x));
  case UnaryKind::Floor:
    return create<math::FloorOp>(x);
  case UnaryKind::Ceil:
    return create<math::CeilOp>(x);
  case UnaryKind::Sqrt:
    return create<math::SqrtOp>(x);
  case UnaryKind::Exp:
    return create<math::ExpOp>(x);
  case UnaryKind::Log:
    return log(x);
  case UnaryKind::Tanh:
    return create<math::TanhOp>(x);
  case UnaryKind::Sin:
    return create<math::SinOp>(x);
  case UnaryKind::Cos:
    return create<math::CosOp>(x);
  case UnaryKind::Erf:
    return create<math::ErfOp>(x);
  case UnaryKind::Sigmoid: {
    Value one = splatLike(1, x);
    return div(one, add(one, unary(UnaryKind::Exp, unary(UnaryKind::Neg, x))));
  }
  case UnaryKind::Gelu:
    return gelu(x);
  case UnaryKind::GeluTanh: {
    Value cubic = splatLike(geluTanhScale * geluTanhCubic, x), linear = splatLike(geluTanhScale, x);
    Value curve = unary(UnaryKind::Tanh, mul(x, multiplyAdd(mul(x, x), cubic, linear)));
    return mul(mul(x, splatLike(0.5, x)), add(curve, splatLike(1, x)));
  }
  case UnaryKind::Softplus:
    return softplus(x);
  case UnaryKind::Round:
    return roundToEven(x);
  case UnaryKind::Sign: {
    Value zero = splatLike(0, x),
          otherwise = select(compare(Predicate::Lt, x, zero), splatLike(-1, x), x);
    return select(compare(Predicate::Lt, zero, x), splatLike(1, x), otherwise);
  }
  case UnaryKind::Tan:
    return create<math::TanOp>(x);
  case UnaryKind::Asin:
    return create<math::AsinOp>(x);
  case UnaryKind::Acos:
    return create<math::AcosOp>(x);
  case UnaryKind::Atan:
    return create<math::AtanOp>(x);
  case UnaryKind::Sinh:
    return create<math::SinhOp>(x);
  case UnaryKind::Cosh:
    return create<math::CoshOp>(x);
  case UnaryKind::Asinh:
    return create<math::AsinhOp>(x);
  case UnaryKind::Acosh:
    return create<math::AcoshOp>(x);
  case UnaryKind::Atanh:
    return create<math::AtanhOp>(x);
  }
  llvm_unreachable("unknown unary kind");
}

/// `log(1 + exp(x))` is `max(x, 0) + log(1 + e)` with `e = exp(-|x|)`, which cannot overflow. The
/// sum `1 + e` rounds away the low bits of a small `e`, so its logarithm is multiplied by `e / ((1
/// + e) - 1)`, which corrects for that as `log1p` would.
Value Arithmetic::softplus(Value x) {
  Value e = unary(UnaryKind::Exp, unary(UnaryKind::Neg, unary(UnaryKind::Abs, x)));
  Value one = splatLike(1, x), sum = add(e, one), kept = sub(sum, one);
  Value logarithm = mul(create<math::LogOp>(sum), div(e, kept));
  return add(select(compare(Predicate::Eq, sum, one), e, logarithm), unary(UnaryKind::Relu, x));
}

/// At 2^23 an `f32` has no bits left for a fraction, so adding and subtracting that number rounds
/// to an integer, with ties to even. `math.roundeven` could become a call to `roundeven`, which
/// older C libraries lack.
Value Arithmetic::roundToEven(Value x) {
  Value shifter = splatLike(type.isF64() ? 0x1p52 : 0x1p23, x),
        magnitude = unary(UnaryKind::Abs, x);
  Value rounded = create<math::CopySignOp>(sub(add(magnitude, shifter), shifter), x);
  return select(compare(Predicate::Lt, magnitude, shifter), rounded, x);
}

/// The polynomial that replaces an `f32` `math.log` is wrong for subnormal numbers. Those are
/// multiplied by 2^24 first, and the logarithm of that factor is then subtracted.
Value Arithmetic::log(Value x) {
  if (type.isF64())
    return create<math::LogOp>(x);
  Value isTiny = compare(Predicate::Lt, x, splatLike(std::numeric_limits<float>::min(), x));
  Value result = create<math::LogOp>(select(isTiny, mul(x, splatLike(1 << 24, x)), x));
  return select(isTiny, sub(result, splatLike(24 * std::numbers::ln2, x)), result);
}

Value Arithmetic::gelu(Value x) {
  if (type.isF64()) {
    Value curve = unary(UnaryKind::Erf, mul(x, splatLike(1 / std::numbers::sqrt2, x)));
    return mul(mul(x, splatLike(0.5, x)), add(curve, splatLike(1, x)));
  }
  // GELU is `relu(x) - |x| * tail(|x|)`, where `tail` is the upper tail of the normal distribution.
  // For a polynomial `p`, the tail is `p(|x|)^-16 / 2` to within 1.5e-7 (Abramowitz and Stegun,
  // 26.2.19). That takes a third of the operations of a general `erf`.
  constexpr std::array coefficients = {0.0000053830, 0.0000488906, 0.0000380036, 0.0032776263,
                                       0.0211410061, 0.0498673470, 1.0};
  Value magnitude = binary(BinaryKind::Min, unary(UnaryKind::Abs, x), splatLike(16, x));
  Value power = splatLike(coefficients[0], x);
  for (double coefficient : llvm::drop_begin(coefficients))
    power = multiplyAdd(power, magnitude, splatLike(coefficient, x));
  for (int squarings = 0; squarings < 4; ++squarings)
    power = mul(power, power);
  return multiplyAdd(div(magnitude, power), splatLike(-0.5, x), unary(UnaryKind::Relu, x));
}

Value Arithmetic::binary(BinaryKind kind, Value x, Value y) {
  bool onFloats = isFloat(type);
  switch (kind) {
  case BinaryKind::Add:
    return onFloats ? create<arith::AddFOp>(x, y) : create<arith::AddIOp>(x, y);
  case BinaryKind::Sub:
    return onFloats ? create<arith::SubFOp>(x, y) : create<arith::SubIOp>(x, y);
  case BinaryKind::Mul:
    return onFloats ? create<arith::MulFOp>(x, y) : create<arith::MulIOp>(x, y);
  case BinaryKind::Div:
    return onFloats ? create<arith::DivFOp>(x, y) : divideIntegers(x, y);
  case BinaryKind::Pow:
    return onFloats ? create<math::PowFOp>(x, y) : raiseInteger(x, y);
  case BinaryKind::Rem:
    return create<arith::RemFOp>(x, y);
  case BinaryKind::Min:
  case BinaryKind::Max: {
    // The result must be NaN if either operand is. The test folds away if `y` is a constant.
    Value result = takeExtreme(kind, x, y);
    return onFloats ? select(compare(Predicate::Ne, y, y), y, result) : result;
  }
  case BinaryKind::And:
    return create<arith::AndIOp>(x, y);
  case BinaryKind::Or:
    return create<arith::OrIOp>(x, y);
  case BinaryKind::Xor:
    return create<arith::XOrIOp>(x, y);
  case BinaryKind::ShiftLeft:
  case BinaryKind::ShiftRight: { // LLVM leaves a shift by the whole width undefined.
    Bits bits(builder, x);
    return Bits(builder, y)
        .selectIfBelow(type.getIntOrFloatBitWidth(),
                       kind == BinaryKind::ShiftLeft ? bits << y : bits >> y, splatLike(0, x));
  }
  }
  llvm_unreachable("unknown binary kind");
}

Value Arithmetic::takeExtreme(BinaryKind kind, Value x, Value y) {
  return select(
      kind == BinaryKind::Min ? compare(Predicate::Lt, y, x) : compare(Predicate::Lt, x, y), y, x);
}

Value Arithmetic::divideIntegers(Value x, Value y) {
  if (isUnsigned(type))
    return create<arith::DivUIOp>(x, y);
  // Dividing the most negative integer by -1 would trap, so a division by -1 becomes a negation.
  Value negates = compare(Predicate::Eq, y, splatLike(-1, y));
  Value quotient = create<arith::DivSIOp>(x, select(negates, splatLike(1, y), y));
  return select(negates, unary(UnaryKind::Neg, x), quotient);
}

/// Exponentiation by squaring, until no lane's exponent has a bit left.
Value Arithmetic::raiseInteger(Value x, Value y) {
  Value zero = splatLike(0, x), one = splatLike(1, x);
  auto isOdd = [&](Value n) {
    return compare(Predicate::Ne, binary(BinaryKind::And, n, one), zero);
  };
  // The loop's state is the power so far, the next square of the base, and the exponent's remaining
  // bits.
  auto test = [&](OpBuilder &, Location, ValueRange state) {
    Value hasBits = create<vector::ReductionOp>(vector::CombiningKind::OR,
                                                compare(Predicate::Ne, state[2], zero));
    scf::ConditionOp::create(builder, hasBits, state);
  };
  auto step = [&](OpBuilder &, Location, ValueRange state) {
    Value power = select(isOdd(state[2]), mul(state[0], state[1]), state[0]);
    Value square = mul(state[1], state[1]);
    scf::YieldOp::create(builder, ValueRange{power, square, create<arith::ShRUIOp>(state[2], one)});
  };
  SmallVector<Value> initial = {one, x, unary(UnaryKind::Abs, y)};
  Value power = scf::WhileOp::create(builder, ValueRange(initial).getTypes(), initial, test, step)
                    .getResult(0);
  // With a negative exponent the result truncates to 0, unless the base is 1 or -1.
  Value reciprocal = select(compare(Predicate::Eq, unary(UnaryKind::Abs, x), one), power, zero);
  return select(compare(Predicate::Lt, y, zero), reciprocal, power);
}

Value Arithmetic::multiplyAdd(Value x, Value y, Value addend) {
  return isFloat(type) ? create<vector::FMAOp>(x, y, addend) : add(mul(x, y), addend);
}

Value Arithmetic::compare(Predicate predicate, Value x, Value y) {
  using Float = arith::CmpFPredicate;
  using Integer = arith::CmpIPredicate;
  constexpr std::array floats = {Float::OEQ, Float::UNE, Float::OLT, Float::OLE};
  constexpr std::array signedIntegers = {Integer::eq, Integer::ne, Integer::slt, Integer::sle};
  constexpr std::array unsignedIntegers = {Integer::eq, Integer::ne, Integer::ult, Integer::ule};
  if (isFloat(type))
    return create<arith::CmpFOp>(floats[size_t(predicate)], x, y);
  return create<arith::CmpIOp>(
      (isUnsigned(type) ? unsignedIntegers : signedIntegers)[size_t(predicate)], x, y);
}

Value Arithmetic::cast(Value x, Type resultType) {
  Arithmetic result(builder, resultType);
  VectorType to = withElements(x, result.getRegisterType());
  if (isBool(resultType))
    return compare(Predicate::Ne, x, splatLike(0, x));
  if (isFloat(type) && !isFloat(resultType))
    return castFloatToInteger(x, resultType);
  if (!isFloat(type) && isFloat(resultType))
    return isUnsigned(type) ? create<arith::UIToFPOp>(to, x) : create<arith::SIToFPOp>(to, x);
  if (to == x.getType())
    return x;
  bool narrows = to.getElementTypeBitWidth() < getRegisterType().getIntOrFloatBitWidth();
  if (isFloat(type))
    return narrows ? create<arith::TruncFOp>(to, x) : create<arith::ExtFOp>(to, x);
  if (narrows)
    return create<arith::TruncIOp>(to, x);
  return isUnsigned(type) ? create<arith::ExtUIOp>(to, x) : create<arith::ExtSIOp>(to, x);
}

/// LLVM's conversion gives poison outside the integer's range, so those lanes get the nearest limit
/// instead, and NaN gets 0.
Value Arithmetic::castFloatToInteger(Value x, Type resultType) {
  Arithmetic result(builder, resultType);
  int64_t lanes = getLaneCount(x);
  VectorType to = withElements(x, result.getRegisterType());
  bool isSigned = !isUnsigned(resultType);
  double limit = std::ldexp(1.0, int(to.getElementTypeBitWidth()) - isSigned);
  Value value = isSigned ? create<arith::FPToSIOp>(to, x) : create<arith::FPToUIOp>(to, x);
  value = select(compare(Predicate::Le, splatLike(limit, x), x),
                 result.identity(BinaryKind::Min, lanes), value);
  value = select(compare(Predicate::Le, x, splatLike(isSigned ? -limit : 0, x)),
                 result.identity(BinaryKind::Max, lanes), value);
  return select(compare(Predicate::Ne, x, x), result.splat(0, lanes), value);
}

/// Adding this rounds an `f32` of under 2^22 to an integer, which the low bits of the sum then
/// hold.
constexpr float roundingShifter = 0x1.8p23;

/// `x` if it is above `code - zero`, and otherwise, or if it is NaN, a number that rounds to that.
/// The quarter keeps the limit from being 0, with which LLVM would not find the one instruction for
/// this.
static Value raiseToCode(Arithmetic floats, Value x, int64_t code, Value zero) {
  Value limit = floats.sub(floats.splat(double(code) - 0.25, getLaneCount(x)), zero);
  return floats.select(floats.compare(Predicate::Lt, limit, x), x, limit);
}

Value Arithmetic::roundSaturate(Value x, Value zero) {
  Type i32 = builder.getI32Type();
  Arithmetic floats(builder, builder.getF32Type()), integers(builder, i32);
  auto [lowest, highest] = getIntegerRange(type);
  x = raiseToCode(floats, x, lowest, cast(zero, builder.getF32Type()));
  // The bits of the sum grow with `x` even where it is too large to round. So the integers can do
  // the saturating, which their narrowing instructions include.
  Value bits =
      Bits(builder, floats.add(x, floats.splatLike(roundingShifter, x))).to<arith::BitcastOp>(i32);
  Value offset =
      integers.sub(cast(zero, i32), integers.splatLike(std::bit_cast<int32_t>(roundingShifter), x));
  Value code = integers.binary(BinaryKind::Max, integers.add(bits, offset),
                               integers.splatLike(double(lowest), x));
  return integers.cast(
      integers.binary(BinaryKind::Min, code, integers.splatLike(double(highest), x)), type);
}

Value Arithmetic::roundSaturateAsFloat(Value x, Value zero) {
  Arithmetic floats(builder, builder.getF32Type());
  auto [lowest, highest] = getIntegerRange(type);
  zero = cast(zero, builder.getF32Type());
  x = raiseToCode(floats, x, lowest, zero);
  Value limit = floats.sub(floats.splatLike(double(highest) + 0.25, x), zero);
  x = select(floats.compare(Predicate::Lt, x, limit), x, limit);
  Value shifter = floats.splatLike(roundingShifter, x), shifted = floats.add(x, shifter);
  return floats.sub(shifted, floats.sub(shifter, zero));
}

Value Arithmetic::combineLanes(BinaryKind kind, Value x) {
  assert(llvm::isPowerOf2_64(getLaneCount(x)));
  // One test for a NaN in any lane costs less than keeping it through each step.
  bool testsNaNOnce =
      isFloat(type) && (kind == BinaryKind::Min || kind == BinaryKind::Max) && getLaneCount(x) > 4;
  Value given = x;
  for (int64_t half = getLaneCount(x) / 2; half > 0; half /= 2) {
    auto take = [&](int64_t first) -> Value {
      return vector::ShuffleOp::create(builder, x, x,
                                       llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = take(0), high = take(half);
    x = testsNaNOnce ? takeExtreme(kind, low, high) : binary(kind, low, high);
  }
  if (!testsNaNOnce)
    return x;
  return select(vector::ReductionOp::create(builder, vector::CombiningKind::OR,
                                            compare(Predicate::Ne, given, given)),
                splat(NAN, 1), x);
}

} // namespace dropforge
