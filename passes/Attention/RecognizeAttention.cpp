#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_RECOGNIZEATTENTION
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct RecognizeAttention : impl::RecognizeAttentionBase<RecognizeAttention> {
  void runOnOperation() override {}
};

} // namespace
} // namespace dropforge
