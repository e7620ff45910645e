#include "dropforge/Passes/Passes.h"
#include "passes/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_PREPACK
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Prepacking is constant folding that includes `df.pack`. A weight that can change, such as an
/// input with a default, is an argument and not a constant, so it cannot get a stale packed copy.
struct Prepack : impl::PrepackBase<Prepack> {
  void runOnOperation() override { foldConstants(getOperation(), FoldPacks::Yes); }
};

} // namespace
} // namespace dropforge
