// Deciding which ops share a kernel.

#ifndef DROPFORGE_PASSES_FUSION_FUSIONGROUPS_H
#define DROPFORGE_PASSES_FUSION_FUSIONGROUPS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The ops of one kernel, which runs where the last of them stood.
struct FusionGroup {
  SmallVector<Operation *> ops; ///< In the block's order.
  /// The values that are read outside the group, beside the last op's results.
  SmallVector<Value> shared;
};

/// The groups of a block, with readers before what they read.
SmallVector<FusionGroup> findFusionGroups(Block &block);

/// Whether the value of `use` is so cheap that the reader's kernel computes its own copy.
bool isRecomputed(OpOperand &use);

} // namespace dropforge

#endif
