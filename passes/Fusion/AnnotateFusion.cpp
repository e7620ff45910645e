// Copies each op's fusion pattern into an attribute, which is all that `--df-fuse` reads of it. The
// choice then shows in the IR, and an option can override it.

#include "dropforge/IR/Ops/Random.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_ANNOTATEFUSION
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct AnnotateFusion : impl::AnnotateFusionBase<AnnotateFusion> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](FusibleOpInterface op) {
      FusionPattern pattern =
          fuseDropout && isa<DropoutOp>(*op) ? FusionPattern::Elementwise : op.getFusionPattern();
      op->setAttr(fusionAttrName, FusionPatternAttr::get(&getContext(), pattern));
      ++(pattern == FusionPattern::Opaque ? numOpaque : numFusible);
    });
  }
};

} // namespace
} // namespace dropforge
