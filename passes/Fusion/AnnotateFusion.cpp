// Copies each op's fusion pattern into an attribute, which is all that `--df-fuse` reads of it. The
// choice then shows in the IR, and an option can override it.

#include "dropforge/IR/Ops/Random.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Fusion/AttentionOperands.h"

namespace dropforge {

#define GEN_PASS_DEF_ANNOTATEFUSION
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct AnnotateFusion : impl::AnnotateFusionBase<AnnotateFusion> {
  using Base::Base;

  void runOnOperation() override {
    // Like a broadcast, these are copied into each kernel that reads them.
    DenseSet<Operation *> recomputed;
    getOperation().walk(
        [&](Operation *op) { recomputed.insert_range(findRecomputedOperands(op)); });
    getOperation().walk([&](FusibleOpInterface op) {
      FusionPattern pattern = op.getFusionPattern();
      if (recomputed.contains(op))
        pattern = FusionPattern::Broadcast;
      else if (fuseDropout && isa<DropoutOp>(*op))
        pattern = FusionPattern::Elementwise;
      op->setAttr(fusionAttrName, FusionPatternAttr::get(&getContext(), pattern));
      ++(pattern == FusionPattern::Opaque ? numOpaque : numFusible);
    });
  }
};

} // namespace
} // namespace dropforge
