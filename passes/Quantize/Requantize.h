// Folding the division of a `df.quantize` into the constants before it.

#ifndef DROPFORGE_PASSES_QUANTIZE_REQUANTIZE_H
#define DROPFORGE_PASSES_QUANTIZE_REQUANTIZE_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Quantize.h"

namespace dropforge {

/// Builds the result of `op` with no division, if its input is a sum of terms that are each scaled
/// by a constant already, as that of a quantised layer is. Otherwise returns null.
Value foldScale(QuantizeOp op, GraphBuilder &graph);

} // namespace dropforge

#endif
