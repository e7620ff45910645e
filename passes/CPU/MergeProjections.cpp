#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_MERGEPROJECTIONS
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct MergeProjections : impl::MergeProjectionsBase<MergeProjections> {
  void runOnOperation() override {}
};

} // namespace
} // namespace dropforge
