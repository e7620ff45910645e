#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/Bits.h"
#include "dropforge/Codegen/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <numbers>

namespace dropforge {

#define GEN_PASS_DEF_EXPANDMATH
#include "dropforge/Codegen/Passes.h.inc"

namespace {

/// `math.fma` would be a library call on a CPU without the instruction. `vector.fma` is not.
LogicalResult relaxFma(math::FmaOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()))
    return failure();
  rewriter.replaceOpWithNewOp<vector::FMAOp>(op, op.getA(), op.getB(), op.getC());
  return success();
}

/// `2^n * exp(r)` for a small `r`. Sigmoids and softmaxes wait on its chain of operations, which is
/// half as long as that of MLIR's own. Results below 2e-38 become 0.
LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()) || !getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  Arithmetic math(builder, builder.getF32Type());
  auto number = [&](double value) { return math.splat(value, getLaneCount(op)); };
  Value x = math.binary(BinaryKind::Min,
                        math.binary(BinaryKind::Max, op.getOperand(), number(-87.3)), number(89));

  // The sum has no bits for a fraction, and its low ones are the exponent field of 2^(n - 1). That
  // power is finite wherever the result is.
  Value offset = number(0x1.8p23 + 126);
  Value sum = math.multiplyAdd(x, number(std::numbers::log2e), offset), n = math.sub(sum, offset);
  Value halfPower = (Words(builder, sum).to<arith::BitcastOp>(builder.getI32Type()) << 23)
                        .to<arith::BitcastOp>(builder.getF32Type());
  constexpr double shortLn2 = 355.0 / 512; // Its multiples are exact.
  Value r = math.multiplyAdd(n, number(shortLn2 - std::numbers::ln2),
                             math.multiplyAdd(n, number(-shortLn2), x));

  // A minimax fit for |r| <= ln(2)/2, within 4e-9. It is taken in powers of r², and doubled.
  constexpr std::array fit = {1.0,          1.0,           0.499999934,  0.166665201,
                              0.0416683942, 0.00836878051, 0.00138144669};
  Value square = math.mul(r, r), total = number(2 * fit[6]);
  for (size_t degree : {4, 2, 0})
    total = math.multiplyAdd(
        total, square, math.multiplyAdd(r, number(2 * fit[degree + 1]), number(2 * fit[degree])));
  rewriter.replaceOp(op, math.mul(total, halfPower));
  return success();
}

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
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
