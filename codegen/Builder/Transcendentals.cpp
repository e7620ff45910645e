#include "codegen/Builder/Transcendentals.h"

#include <numbers>

namespace dropforge {

using std::numbers::ln2, std::numbers::log2e, std::numbers::pi;

/// Computes `exp(x)` as `2^n * exp(r)`, where `n = round(x / ln 2)` and `r = x - n ln 2`. Sigmoid
/// and softmax are bound by the latency of this chain of operations, which is half as long as that
/// of MLIR's own expansion.
Floats approximateExp(Floats x) {
  x = x.clamp(-87.3, 89);
  // Adding 1.5 * 2^23 rounds to an integer, and leaves `n + 126` in the sum's low bits. Shifted
  // into the exponent field, those make 2^(n - 1). Unlike 2^n, that is finite whenever `exp(x)` is.
  constexpr double offset = 0x1.8p23 + 126;
  Floats sum = x.multiplyAdd(log2e, offset), n = sum - offset;
  Floats halfPower = x.fromBits(sum.toBits() << 23);
  // Subtract `n ln 2` in two parts. The first has so few bits that its multiples are exact.
  constexpr double shortLn2 = 355.0 / 512;
  Floats r = n.multiplyAdd(shortLn2 - ln2, n.multiplyAdd(-shortLn2, x));

  // A minimax polynomial for `exp(r)` on |r| <= ln(2)/2, with an error of 4e-9. Horner's rule in r²
  // halves the latency. The coefficients are doubled, to make up for 2^(n - 1).
  constexpr std::array coefficients = {1.0,          1.0,           0.499999934,  0.166665201,
                                       0.0416683942, 0.00836878051, 0.00138144669};
  Floats square = r * r, total = x.like(2 * coefficients[6]);
  for (size_t degree : {4, 2, 0})
    total = total.multiplyAdd(
        square, r.multiplyAdd(2 * coefficients[degree + 1], 2 * coefficients[degree]));
  return total * halfPower;
}

namespace {

/// Adding this rounds an `f64` to an integer, which the low bits of the sum then hold.
constexpr double roundingShifter = 0x1.8p52;

/// The first `count` of the Taylor coefficients `sign^k / (first + step*k)!`.
SmallVector<double> listInverseFactorials(int64_t count, int64_t first, int64_t step, int sign) {
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t k) {
    return std::pow(sign, k) / std::round(std::tgamma(double(first + step * k + 1)));
  });
}

/// The first `count` of the Taylor coefficients `sign^k / (2k + 1)`, of `atanh` or of `atan`.
SmallVector<double> listInverseOdds(int64_t count, int sign) {
  return llvm::map_to_vector(llvm::seq(count),
                             [&](int64_t k) { return std::pow(sign, k) / double(2 * k + 1); });
}

/// `exp` of `f64`, by the method of `approximateExp`, with `terms` of Taylor's series.
Floats wideExp(Floats x, int64_t terms) {
  x = x.clamp(-746, 710);
  Floats n = x.multiplyAdd(log2e, roundingShifter) - roundingShifter;
  constexpr double shortLn2 = 0x1.62e42feep-1, restOfLn2 = 0x1.a39ef35793c76p-33;
  Floats r = n.multiplyAdd(-restOfLn2, n.multiplyAdd(-shortLn2, x));
  // 2^n is applied as two factors, which are both normal numbers even if the result is not.
  constexpr double biased = roundingShifter + 1023;
  Floats half = n.multiplyAdd(0.5, biased), rest = n - (half - biased) + biased;
  Floats scaled =
      r.evaluate(listInverseFactorials(terms, 0, 1, 1)) * x.fromBits(half.toBits() << 52);
  return scaled * x.fromBits(rest.toBits() << 52);
}

/// `log` of a positive, normal and finite `f64`, as `n ln 2 + log(m)` for an `m` between sqrt(1/2)
/// and sqrt(2). That is `2 atanh((m - 1) / (m + 1))`, with `terms` of Taylor's series.
Floats wideLog(Floats x, int64_t terms) {
  constexpr auto lowest = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
  Bits moved = x.toBits() + (std::bit_cast<uint64_t>(1.0) - lowest);
  Floats n = x.fromBits((moved >> 52) | std::bit_cast<uint64_t>(0x1p52)) - (0x1p52 + 1023);
  Floats m = x.fromBits((moved & llvm::maxUIntN(52)) + lowest);
  Floats above = m - 1, s = above / (m + 1), square = s * s;
  return n.multiplyAdd(ln2, (s + s) * square.evaluate(listInverseOdds(terms, 1)));
}

Bits isPositiveAndNormal(Floats wide) {
  Bits isNormal = wide.like(std::numeric_limits<double>::min()).compare(Predicate::Le, wide);
  return isNormal & wide.compare(Predicate::Lt, HUGE_VAL);
}

/// `tanh(x)` of `f64` is `sinh(x) / cosh(x)`. Its usual formula with `exp` cancels near 0.
Floats wideTanh(Floats x) {
  Floats a = x.abs(), small = a * (a * a).evaluate(listInverseFactorials(9, 1, 2, 1));
  Floats e = wideExp(a * -2, 14), cosine = small.multiplyAdd(small, 1).sqrt();
  Value isSmall = a.compare(Predicate::Lt, 1);
  Floats numerator = small.where(isSmall, x.like(1) - e);
  return (numerator / cosine.where(isSmall, e + 1)).withSignOf(x);
}

/// Computes `sin(x)` as `(-1)^n * sin(x - n pi)`, and `cos(x)` as `sin(x + pi/2)`. The subtraction
/// is always in `f64`, which keeps the result accurate next to its zeros.
Floats sine(Floats given, bool isCosine) {
  bool isWide = getElementType(Value(given)).isF64();
  Floats r = given.toF64();
  double phase = isCosine ? 0.5 : 0;
  Floats sum = r.multiplyAdd(std::numbers::inv_pi, phase) + roundingShifter;
  Floats halfTurns = sum - roundingShifter;
  if (isCosine)
    halfTurns = halfTurns - phase;
  // Subtract multiples of pi in parts. All but the last have so few bits that they are exact.
  constexpr std::array parts = {0x1.921fb54p1, 0x1.10b461p-29, 0x1.a62633p-57,
                                0x1.45c06e0e68948p-85};
  constexpr std::array narrowParts = {parts[0], parts[1] + parts[2]};
  for (double part : isWide ? ArrayRef<double>(parts) : ArrayRef<double>(narrowParts))
    r = halfTurns.multiplyAdd(-part, r);
  r = r.fromBits(r.toBits() ^ (sum.toBits() << 63));
  if (!isWide)
    r = r.toF32();
  // On |r| <= pi/2, Taylor's series has an error of 7e-10 up to r^13, and of 1e-18 up to r^21.
  Floats square = r * r;
  Floats tail = square * square.evaluate(listInverseFactorials(isWide ? 10 : 6, 3, 2, -1));
  return tail.multiplyAdd(r * -1, r).clamp(-1, 1).withSignOf(r);
}

Approximation approximateSine(Operation *op, Floats x) {
  Floats result = sine(x, isa<math::CosOp>(op));
  if (isa<math::TanOp>(op))
    result = result / sine(x, true);
  return {result, x.abs().compare(Predicate::Le, 0x1p24)};
}

/// The angle of the point (`x`, `y`), neither of which is negative. It is measured from the nearest
/// multiple of pi/4, so that Taylor's series needs few terms.
Floats angle(Floats y, Floats x) {
  constexpr double tangent = std::numbers::sqrt2 - 1; // Of pi/8.
  Value isFlat = y.compare(Predicate::Le, x * tangent),
        isSteep = x.compare(Predicate::Lt, y * tangent);
  auto choose = [&](Floats flat, Floats steep, Floats diagonal) {
    return flat.where(isFlat, steep.where(isSteep, diagonal));
  };
  Floats numerator = choose(y, x * -1, y - x), t = numerator / choose(x, y, y + x);
  Floats series = (t * t).evaluate(listInverseOdds(9, -1));
  return t.multiplyAdd(series, choose(x.like(0), x.like(pi / 2), x.like(pi / 4)));
}

/// `sqrt(1 - x²)`, which is accurate near 1.
Floats otherLeg(Floats x) {
  Floats below = x.like(1) - x;
  return (below * (x + 1)).sqrt();
}

Floats arcCosine(Floats x) {
  Floats acute = angle(otherLeg(x), x.abs()), obtuse = x.like(pi) - acute;
  return obtuse.where(x.compare(Predicate::Lt, 0), acute);
}

/// `cosh(x)` for a `sign` of 1, and `sinh(|x|)` for -1. Squaring `exp(|x|/2)` overflows only where
/// the result does.
Floats combineExponentials(Floats x, double sign) {
  Floats root = (x.abs() * 0.5).apply<math::ExpOp>(), half = root * 0.5 * root;
  return half + x.like(0.25 * sign) / half;
}

Floats hyperbolicSine(Floats x) {
  Floats small = x * (x * x).evaluate(listInverseFactorials(6, 1, 2, 1));
  Floats large = combineExponentials(x, -1).withSignOf(x);
  return small.where(x.abs().compare(Predicate::Lt, 1), large);
}

/// `log(1 + excess)`, where that sum is about `2 * x` for a large `x`, and so might overflow.
Floats logOfSum(Floats excess, Floats x) {
  Value isLarge = x.like(0x1p28).compare(Predicate::Lt, x);
  Floats logarithm = x.where(isLarge, excess).apply<math::Log1pOp>();
  return logarithm + x.like(ln2).where(isLarge, 0);
}

Floats areaSine(Floats x) {
  Floats a = x.abs(), square = a * a;
  return logOfSum(a + square / ((square + 1).sqrt() + 1), a).withSignOf(x);
}

Floats areaCosine(Floats x) {
  Floats above = x - 1, root = above.sqrt();
  return logOfSum(root.multiplyAdd((x + 1).sqrt(), above), x);
}

Floats areaTangent(Floats x) {
  Floats a = x.abs(), twice = a + a;
  return ((twice / (x.like(1) - a)).apply<math::Log1pOp>() * 0.5).withSignOf(x);
}

/// `exp(y log x)`. The product's error grows with it, so it is computed in `f64`.
Approximation power(Floats x, Floats y) {
  Floats wide = x.toF64();
  Value isZero = x.compare(Predicate::Eq, 0);
  Floats logarithm = wide.like(-HUGE_VAL).where(isZero, wideLog(wide, 7));
  Floats result = wideExp(logarithm * y.toF64(), 9).toF32();
  // The C library has rules of its own for negative bases, and for such powers as 0^0.
  Bits bits = x.toBits();
  Value isOrdinary = bits.isBelow(std::bit_cast<uint32_t>(HUGE_VALF));
  return {result, result.compare(Predicate::Eq, result) & isOrdinary};
}

/// `fmod`. While the quotient has few bits, `f64` holds its product with `y` exactly.
Approximation remainder(Floats x, Floats y) {
  Floats dividend = x.abs().toF64(), divisor = y.abs().toF64(), quotient = dividend / divisor;
  Floats rest = dividend - quotient.apply<math::FloorOp>() * divisor;
  Bits isSmall = quotient.compare(Predicate::Lt, 0x1p28);
  return {rest.toF32().withSignOf(x), isSmall & rest.compare(Predicate::Eq, rest)};
}

std::optional<Approximation> approximateSingle(Operation *op, Floats x) {
  auto arcSine = [&] {
    Floats a = x.abs();
    return angle(a, otherLeg(a)).withSignOf(x);
  };
  auto arcTangent = [&] {
    Floats a = x.abs();
    return angle(a, x.like(1)).withSignOf(x);
  };
  return TypeSwitch<Operation *, std::optional<Approximation>>(op)
      .Case([&](math::AsinOp) { return Approximation{arcSine()}; })
      .Case([&](math::AcosOp) { return Approximation{arcCosine(x)}; })
      .Case([&](math::AtanOp) { return Approximation{arcTangent()}; })
      .Case([&](math::SinhOp) { return Approximation{hyperbolicSine(x)}; })
      .Case([&](math::CoshOp) { return Approximation{combineExponentials(x, 1)}; })
      .Case([&](math::AsinhOp) { return Approximation{areaSine(x)}; })
      .Case([&](math::AcoshOp) { return Approximation{areaCosine(x)}; })
      .Case([&](math::AtanhOp) { return Approximation{areaTangent(x)}; })
      .Case([&](math::PowFOp pow) { return power(x, x.like(pow.getRhs())); })
      .Case([&](arith::RemFOp rem) { return remainder(x, x.like(rem.getRhs())); })
      .Default(std::nullopt);
}

std::optional<Approximation> approximateDouble(Operation *op, Floats x) {
  return TypeSwitch<Operation *, std::optional<Approximation>>(op)
      .Case([&](math::ExpOp) { return Approximation{wideExp(x, 14)}; })
      .Case([&](math::LogOp) { return Approximation{wideLog(x, 11), isPositiveAndNormal(x)}; })
      .Case([&](math::TanhOp) { return Approximation{wideTanh(x)}; })
      .Default(std::nullopt);
}

} // namespace

std::optional<Approximation> approximateOnCpu(ImplicitLocOpBuilder &builder, Operation *op) {
  if (op->getNumOperands() == 0 || !isa<VectorType>(op->getOperand(0).getType()))
    return std::nullopt;
  Floats x(builder, op->getOperand(0));
  if (isa<math::SinOp, math::CosOp, math::TanOp>(op))
    return approximateSine(op, x);
  Type type = getElementType(op->getOperand(0));
  return type.isF32()   ? approximateSingle(op, x)
         : type.isF64() ? approximateDouble(op, x)
                        : std::nullopt;
}

} // namespace dropforge
