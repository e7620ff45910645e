#include "dropforge/Passes/Passes.h"
#include "passes/Simplify/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_PREPACK
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Prepacking is constant folding that includes `df.pack`. A weight that can change is never
/// packed here, since its update would miss the packed copy and every later run would read stale
/// values. That needs no check: a trained weight is a `df.read` and an input with a default is an
/// argument, and neither is a constant. A frozen weight is one, and is packed as in inference.
struct Prepack : impl::PrepackBase<Prepack> {
  void runOnOperation() override { foldConstants(getOperation(), FoldPacks::Yes); }
};

} // namespace
} // namespace dropforge
