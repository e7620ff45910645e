// `--df-expand-math`: replaces the functions of the C library with formulas, which stay in vector
// registers. It also expands the conversions of half precision for a machine that lacks them.

#include "codegen/Builder/SmallFloats.h"
#include "codegen/Builder/Transcendentals.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Target.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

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

LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()) || !getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  ImplicitLocOpBuilder builder(op.getLoc(), rewriter);
  rewriter.replaceOp(op, Value(approximateExp({builder, op.getOperand()})));
  return success();
}

/// Keeps a call of the C library only for a vector with a lane that the formula is wrong for.
void expandOnCpu(Operation *op) {
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  std::optional<Approximation> formula = approximateOnCpu(builder, op);
  if (!formula)
    return;
  Value result = formula->result;
  if (Value isValid = formula->isValid) {
    auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(builder, result); };
    auto mend = [&](OpBuilder &, Location) {
      Value called = builder.clone(*op)->getResult(0);
      scf::YieldOp::create(builder,
                           Value(arith::SelectOp::create(builder, isValid, result, called)));
    };
    Value areAllValid = vector::ReductionOp::create(builder, vector::CombiningKind::AND, isValid);
    result = scf::IfOp::create(builder, areAllValid, keep, mend).getResult(0);
  }
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

/// Replaces each conversion of `half` together with the bitcast that `Arithmetic` puts beside it.
void expandHalfConversions(Operation *root, Type half) {
  root->walk([&](arith::BitcastOp bitcast) {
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
      getOperation()->walk(expandOnCpu);
    }
    auto isExpanded = [](StringRef name) {
      return llvm::is_contained({"log", "log1p", "tanh", "erf"}, name.split('.').second);
    };
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns, isExpanded);
    patterns.add(expandExp);
    patterns.add(relaxFma);
    auto config =
        GreedyRewriteConfig().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns), config)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
