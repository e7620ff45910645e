#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_SPLITATTENTION
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct SplitAttention : impl::SplitAttentionBase<SplitAttention> {
  void runOnOperation() override {}
};

} // namespace
} // namespace dropforge
