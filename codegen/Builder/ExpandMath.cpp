// `--df-expand-math`: replaces the common functions of `f32` with polynomials, which stay
// in vector registers where a call to the C library would take one lane at a time. It also
// expands the conversions of half precision for a machine that lacks them.

#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/Bits.h"
#include "codegen/Builder/SmallFloats.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Target.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

namespace dropforge {

using namespace mlir;

#define GEN_PASS_DEF_EXPANDMATH
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// MLIR's polynomials use `math.fma`, which becomes a library call on a CPU without the
/// instruction. `vector.fma` becomes a multiplication and an addition there.
LogicalResult relaxFma(math::FmaOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()))
    return failure();
  rewriter.replaceOpWithNewOp<vector::FMAOp>(op, op.getA(), op.getB(), op.getC());
  return success();
}

/// Computes `exp(x)` as `2^n * exp(r)`, where `n = round(x / ln 2)` and `r = x - n ln 2`. Sigmoid
/// and softmax are bound by the latency of this chain of operations, which is half as long as that
/// of MLIR's own expansion. Results below 2e-38 become 0.
LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()) || !getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Arithmetic math(builder, builder.getF32Type());
  auto number = [&](double value) { return math.splat(value, getLaneCount(op)); };
  Value x = math.binary(BinaryKind::Min,
                        math.binary(BinaryKind::Max, op.getOperand(), number(-87.3)), number(89));

  // Adding 1.5 * 2^23 rounds to an integer, and leaves `n + 126` in the sum's low bits. Shifted
  // into the exponent field, those make 2^(n - 1). Unlike 2^n, that is finite whenever `exp(x)` is.
  Value offset = number(0x1.8p23 + 126);
  Value sum = math.multiplyAdd(x, number(std::numbers::log2e), offset), n = math.sub(sum, offset);
  Value halfPower = (Bits(builder, sum).to<arith::BitcastOp>(builder.getI32Type()) << 23)
                        .to<arith::BitcastOp>(builder.getF32Type());
  // Subtract `n ln 2` in two parts. The first has so few bits that its multiples are exact.
  constexpr double shortLn2 = 355.0 / 512;
  Value r = math.multiplyAdd(n, number(shortLn2 - std::numbers::ln2),
                             math.multiplyAdd(n, number(-shortLn2), x));

  // A minimax polynomial for `exp(r)` on |r| <= ln(2)/2, with an error of 4e-9. Horner's rule in r²
  // halves the latency. The coefficients are doubled, to make up for 2^(n - 1).
  constexpr std::array coefficients = {1.0,          1.0,           0.499999934,  0.166665201,
                                       0.0416683942, 0.00836878051, 0.00138144669};
  Value square = math.mul(r, r), total = number(2 * coefficients[6]);
  for (size_t degree : {4, 2, 0})
    total = math.multiplyAdd(total, square,
                             math.multiplyAdd(r, number(2 * coefficients[degree + 1]),
                                              number(2 * coefficients[degree])));
  rewriter.replaceOp(op, math.mul(total, halfPower));
  return success();
}

/// Computes `sin(x)` as `(-1)^n * sin(x - n pi)`, and `cos(x)` as `sin(x + pi/2)`. Working in `f64`
/// keeps the result accurate next to its zeros, and never above 1.
Value approximateSine(ImplicitLocOpBuilder &builder, Value given, bool isCosine) {
  Arithmetic math(builder, builder.getF64Type());
  auto number = [&](double value) { return math.splat(value, getLaneCount(given)); };
  Value x = Arithmetic(builder, builder.getF32Type()).cast(given, builder.getF64Type());
  // Adding 1.5 * 2^52 rounds to an integer, and leaves `n` in the sum's low bits.
  Value phase = number(isCosine ? 0.5 : 0), offset = number(0x1.8p52);
  Value sum = math.add(math.multiplyAdd(x, number(std::numbers::inv_pi), phase), offset);
  Value halfTurns = math.sub(math.sub(sum, offset), phase);
  // Subtract multiples of pi in two parts. The first has so few bits that they are exact.
  constexpr double shortPi = 0x1.921fb54p1, restOfPi = 0x1.10b4611a62633p-29;
  Value r = math.multiplyAdd(halfTurns, number(-restOfPi),
                             math.multiplyAdd(halfTurns, number(-shortPi), x));

  // Taylor's series up to r^13 has an error of 7e-10 on |r| <= pi/2.
  constexpr std::array factorials = {6227020800.0, -39916800.0, 362880.0, -5040.0,
                                     120.0,        -6.0,        1.0};
  Value square = math.mul(r, r), total = number(1 / factorials[0]);
  for (double factorial : llvm::drop_begin(factorials))
    total = math.multiplyAdd(total, square, number(1 / factorial));
  auto toBits = [&](Value value) {
    return Bits(builder, value).to<arith::BitcastOp>(builder.getI64Type());
  };
  Bits flipped = toBits(math.mul(total, r)) ^ (toBits(sum) << 63);
  Value result = flipped.to<arith::BitcastOp>(builder.getF64Type());
  return math.cast(result, builder.getF32Type());
}

/// Keeps each `sin` and `cos` of `f32` only for a vector with a lane that is too large for
/// `approximateSine`.
void expandSines(ModuleOp module) {
  module.walk([](Operation *op) {
    if (!isa<math::SinOp, math::CosOp>(op) || !isa<VectorType>(op->getResultTypes()[0]) ||
        !getElementTypeOrSelf(op->getResult(0)).isF32())
      return;
    ImplicitLocOpBuilder builder(op->getLoc(), op);
    Arithmetic math(builder, builder.getF32Type());
    Value x = op->getOperand(0), result = approximateSine(builder, x, isa<math::CosOp>(op));
    Value isLarge = math.compare(Predicate::Lt, math.splat(0x1p24, getLaneCount(x)),
                                 math.unary(UnaryKind::Abs, x));
    auto mend = [&](OpBuilder &, Location) {
      scf::YieldOp::create(builder, math.select(isLarge, builder.clone(*op)->getResult(0), result));
    };
    auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(builder, result); };
    Value hasLarge = vector::ReductionOp::create(builder, vector::CombiningKind::OR, isLarge);
    op->replaceAllUsesWith(scf::IfOp::create(builder, hasLarge, mend, keep));
    op->erase();
  });
}

/// Replaces each conversion of `half` together with the bitcast that `Arithmetic` puts beside it.
void expandHalfConversions(ModuleOp module, Type half) {
  module.walk([&](arith::BitcastOp bitcast) {
    ImplicitLocOpBuilder builder(bitcast.getLoc(), bitcast);
    if (auto narrowing = bitcast.getIn().getDefiningOp<arith::TruncFOp>();
        narrowing && getElementTypeOrSelf(narrowing.getType()) == half)
      bitcast.replaceAllUsesWith(encodeSmallFloat(builder, half, narrowing.getIn()));
    else if (getElementTypeOrSelf(bitcast.getType()) == half)
      for (Operation *widening : bitcast->getUsers())
        widening->replaceAllUsesWith(ValueRange(decodeSmallFloat(builder, half, bitcast.getIn())));
  });
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    // A GPU converts both types itself. It is slow in `f64`, and its own `sin` is no call.
    if (!target.isGpu()) {
      if (!target.hasFeature("f16c") && !StringRef(target.triple).starts_with("aarch64"))
        expandHalfConversions(getOperation(), Float16Type::get(&getContext()));
      expandHalfConversions(getOperation(), BFloat16Type::get(&getContext()));
      expandSines(getOperation());
    }
    auto isExpanded = [](StringRef name) {
      return llvm::is_contained({"log", "tanh", "erf"}, name.split('.').second);
    };
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns, isExpanded);
    patterns.add(expandExp);
    patterns.add(relaxFma);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
