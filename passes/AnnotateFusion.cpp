#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_ANNOTATEFUSION
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct AnnotateFusion : impl::AnnotateFusionBase<AnnotateFusion> {
  void runOnOperation() override {
    getOperation().walk([&](FusibleOpInterface op) {
      op->setAttr(fusionAttrName, FusionPatternAttr::get(&getContext(), op.getFusionPattern()));
    });
  }
};

} // namespace
} // namespace dropforge
