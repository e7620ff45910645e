// Decides which values of a forward pass are saved for a backward pass that runs as another module,
// and which of them that pass recomputes.

#ifndef DROPFORGE_PASSES_TRAINING_SAVEDTENSORS_H
#define DROPFORGE_PASSES_TRAINING_SAVEDTENSORS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// All that the backward pass needs from the forward pass. Each list is in program order.
struct SavedTensors {
  /// `forward` has the ops of the forward pass, and `needed` the values that the backward pass
  /// reads. Whether an op is recomputed depends only on the ops before it, so needing fewer values
  /// never saves another one.
  SavedTensors(ArrayRef<Operation *> forward, DenseSet<Value> needed);

  SmallVector<BlockArgument> inputs;
  SmallVector<Value> saved;
  SmallVector<Operation *> recomputed;
};

} // namespace dropforge

#endif
