// `--df-expand-math`: replaces `exp`, `log`, `tanh` and `erf` on `f32` with polynomials, which stay
// in vector registers where a call to the C library would take one lane at a time. It also
// expands the conversions of `f16` for a machine that lacks them.

#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/Bits.h"
#include "codegen/Builder/SmallFloats.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Target.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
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

/// Replaces each conversion of `f16` together with the bitcast that `Arithmetic` puts beside it.
void expandHalfConversions(ModuleOp module) {
  module.walk([](arith::BitcastOp bitcast) {
    ImplicitLocOpBuilder builder(bitcast.getLoc(), bitcast);
    Type f16 = builder.getF16Type();
    if (auto narrowing = bitcast.getIn().getDefiningOp<arith::TruncFOp>();
        narrowing && getElementTypeOrSelf(narrowing.getType()) == f16)
      bitcast.replaceAllUsesWith(encodeSmallFloat(builder, f16, narrowing.getIn()));
    else if (getElementTypeOrSelf(bitcast.getType()) == f16)
      for (Operation *widening : bitcast->getUsers())
        widening->replaceAllUsesWith(ValueRange(decodeSmallFloat(builder, f16, bitcast.getIn())));
  });
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    if (target.isGpu() ||
        !(target.hasFeature("f16c") || StringRef(target.triple).starts_with("aarch64")))
      expandHalfConversions(getOperation());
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
