// The guard that exporters put after an attention's softmax, which gives NaN for a row that is
// wholly masked.

#ifndef DROPFORGE_PASSES_NANGUARD_H
#define DROPFORGE_PASSES_NANGUARD_H

#include "dropforge/IR/Ops/Elementwise.h"

namespace dropforge {

/// Matches `select(weights != weights, 0, weights)`. Returns null if anything else reads `weights`.
SelectOp findNanGuard(Value weights);

} // namespace dropforge

#endif
