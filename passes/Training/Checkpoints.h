// Chooses the activations that gradient checkpointing keeps.
//
// The forward pass is cut into segments. What is live across a cut is kept until the backward pass,
// which computes the rest of a segment again just before it needs it. While it works on a segment,
// memory holds that segment's activations and all earlier checkpoints:
//
//   peak = max over the segments of (checkpoints before it + its own activations)
//
// Longer segments need fewer checkpoints. The search tries a range of limits on a segment's size,
// and cuts where the fewest bytes are live, which in a transformer is the residual stream.

#ifndef DROPFORGE_PASSES_TRAINING_CHECKPOINTS_H
#define DROPFORGE_PASSES_TRAINING_CHECKPOINTS_H

#include "dropforge/IR/Support.h"

namespace dropforge {

/// A buffer of the forward pass. Times are the positions of its ops.
struct Activation {
  double bytes;
  size_t written, lastRead;
  bool isSaved; ///< Whether the backward pass reads it.
};

/// The times after which to cut a forward pass of `length` ops, in ascending order.
SmallVector<size_t> chooseCuts(ArrayRef<Activation> activations, size_t length);

} // namespace dropforge

#endif
