// What can be proved about an attention's mask and bias, from the ops that compute them.

#ifndef DROPFORGE_PASSES_CUDA_MASKANALYSIS_H
#define DROPFORGE_PASSES_CUDA_MASKANALYSIS_H

#include "dropforge/IR/Ops/Attention.h"

namespace dropforge {

/// Adding this bias, or a lower one, to a score of ordinary size gives the bias again in float32.
constexpr double absorbingBias = -0x1p29;

/// Whether query i sees the keys up to i with no bias, and no others, whatever the sizes are.
bool isCausal(AttentionOp op);

/// Whether the bias absorbs the score of each key that the mask hides. The mask then adds nothing.
bool isMaskAbsorbed(AttentionOp op);

} // namespace dropforge

#endif
