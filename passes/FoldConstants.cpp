#include "dropforge/Passes/Passes.h"
#include "passes/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_FOLDCONSTANTS
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct FoldConstants : impl::FoldConstantsBase<FoldConstants> {
  void runOnOperation() override { foldConstants(getOperation(), FoldPacks::No); }
};

} // namespace
} // namespace dropforge
