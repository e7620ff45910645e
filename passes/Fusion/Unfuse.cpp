// Undoes fusion and the memory plan, so that the pipeline can run again on its own result.

#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_UNFUSE
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct Unfuse : impl::UnfuseBase<Unfuse> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->removeAttr(slotsAttrName);
    getOperation().walk([&](Operation *op) {
      op->removeAttr(fusionAttrName);
      if (writesBuffers(op))
        op->removeAttr("places");
      auto fused = dyn_cast<FusedOp>(op);
      if (!fused)
        return;
      Operation *yield = fused.getBody()->getTerminator();
      rewriter.inlineBlockBefore(fused.getBody(), fused, fused.getInputs());
      rewriter.replaceOp(fused, yield->getOperands());
      rewriter.eraseOp(yield);
      ++numInlined;
    });
  }
};

} // namespace
} // namespace dropforge
