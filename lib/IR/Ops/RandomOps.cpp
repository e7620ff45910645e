// When a random op is active, and what it then needs.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

bool DropoutOp::isActive(Mode moduleMode) {
  return (moduleMode == Mode::Training || getMode() == DropoutMode::Always) &&
         matchSplat(getRatio()) != 0;
}

void DropoutOp::eliminate(RewriterBase &rewriter) {
  rewriter.setInsertionPoint(*this);
  Value allKept =
      getMask().use_empty() ? nullptr : GraphBuilder(rewriter, getLoc()).splat(1, getMask());
  rewriter.replaceOp(*this, {getInput(), allKept});
}

/// A ratio may turn out to be zero only once constants are folded.
LogicalResult DropoutOp::canonicalize(DropoutOp op, PatternRewriter &rewriter) {
  if (op.isActive(Mode::Training))
    return failure();
  op.eliminate(rewriter);
  return success();
}

std::optional<Resource> DropoutOp::getResource(Mode mode) {
  return isActive(mode) ? std::optional(Resource::Generator) : std::nullopt;
}

std::optional<Resource> RandomOp::getResource(Mode) { return Resource::Generator; }

std::optional<Resource> LibraryCallOp::getResource(Mode) {
  return has("ratio") ? std::optional(Resource::CudnnDropout) : std::nullopt;
}

void LibraryCallOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (getRoutine() == Routine::Dropout || (getRoutine() == Routine::Rnn && has("ratio")))
    effects.emplace_back(MemoryEffects::Write::get());
}

} // namespace dropforge
