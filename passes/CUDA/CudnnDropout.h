// Which dropouts cuDNN can draw, and how their ONNX seeds reach it. Both passes for a GPU need
// this, since a stack of recurrent layers has dropouts inside.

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

} // namespace dropforge

#endif
