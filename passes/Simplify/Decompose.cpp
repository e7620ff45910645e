// Replaces the ops that have no kernel with their decompositions.

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Simplify/Decompositions/Decompositions.h"

namespace dropforge {

#define GEN_PASS_DEF_DECOMPOSE
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      if (auto norm = dyn_cast<BatchNormTrainingOp>(op)) {
        rewriter.replaceOp(op, decompose(norm, graph));
        ++numBatchNorms;
      } else if (auto transposed = dyn_cast<ConvTransposeOp>(op)) {
        rewriter.replaceOp(op, decompose(transposed, graph));
        ++numConvTransposes;
      } else if (auto detach = dyn_cast<DetachOp>(op)) {
        rewriter.replaceOp(op, detach.getInput());
        ++numDetaches;
      }
    });
  }
};

} // namespace
} // namespace dropforge
