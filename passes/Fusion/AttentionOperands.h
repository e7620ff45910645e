// The ops that an attention's kernel computes for itself, although it reads their elements many
// times, or other kernels read them too.

#ifndef DROPFORGE_PASSES_FUSION_ATTENTIONOPERANDS_H
#define DROPFORGE_PASSES_FUSION_ATTENTIONOPERANDS_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// If `op` is one of the ops of Attention.td, returns
/// - the views through which it reads its queries, keys and values, so that none is copied;
/// - the formulas of its mask and its bias, so that nothing as large as the scores is stored;
/// - its own dropout.
SetVector<Operation *> findRecomputedOperands(Operation *op);

} // namespace dropforge

#endif
