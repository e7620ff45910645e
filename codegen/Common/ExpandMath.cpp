#include "codegen/Dialects.h"
#include "dropforge/Codegen/Passes.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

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

struct ExpandMath : impl::ExpandMathBase<ExpandMath> {
  void runOnOperation() override {
    auto isExpanded = [](StringRef name) {
      return llvm::is_contained({"exp", "log", "tanh", "erf"}, name.split('.').second);
    };
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns, isExpanded);
    patterns.add(relaxFma);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace dropforge
