// Deciding which ops share a kernel.

#ifndef DROPFORGE_PASSES_FUSIONGROUPS_H
#define DROPFORGE_PASSES_FUSIONGROUPS_H

#include "dropforge/IR/Model.h"

namespace dropforge {

/// The ops of one kernel, in the block's order. Only the last has readers outside the group.
using FusionGroup = SmallVector<Operation *>;

/// The groups of a block, with readers before what they read.
SmallVector<FusionGroup> findFusionGroups(Block &block);

/// Whether the value of `use` is so cheap that the reader's kernel computes its own copy.
bool isRecomputed(OpOperand &use);

} // namespace dropforge

#endif
