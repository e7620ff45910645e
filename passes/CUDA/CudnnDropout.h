// Which dropouts cuDNN can draw, their calls, and how their ONNX seeds reach it. Each pass for a
// GPU needs this, since a stack of recurrent layers and an attention have dropouts inside.

#ifndef DROPFORGE_PASSES_CUDA_CUDNNDROPOUT_H
#define DROPFORGE_PASSES_CUDA_CUDNNDROPOUT_H

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Random.h"
#include "llvm/ADT/StableHashing.h"

namespace dropforge {

/// The ratio of a dropout, if cuDNN can draw its mask.
inline std::optional<double> matchCudnnRatio(DropoutOp op) {
  // The gradient of a loop runs the loop again, and cuDNN's generator cannot repeat a draw.
  if (!isa<func::FuncOp>(op->getParentOp()) || !op.getAxes().empty() || op.getCudnnOff() ||
      getElementType(op.getInput()).isBF16())
    return std::nullopt;
  std::optional<double> ratio = matchSplat(op.getRatio());
  // cuDNN takes a float, and a rounded ratio would scale the kept elements wrongly.
  return ratio && float(*ratio) == *ratio && *ratio > 0 && *ratio < 1 ? ratio : std::nullopt;
}

/// Mixes `value` into a digest of seeds.
inline uint32_t mixSeed(uint32_t digest, uint64_t value) {
  return uint32_t(llvm::stable_hash_combine(digest, value));
}

/// The dropouts of one site share a mask, as a dropout and its gradient do. The first draws the
/// mask into a reserve space, and cuDNN's backward call applies it to the others.
/// Returns false, and changes nothing, if cuDNN cannot draw that mask.
bool callCudnnDropout(ArrayRef<DropoutOp> site);

/// All of cuDNN's draws share one generator, which whichever call runs first has to seed. So each
/// call gets a digest of the ONNX seeds of all of them.
void combineSeeds(func::FuncOp function);

} // namespace dropforge

#endif
