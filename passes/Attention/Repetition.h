// Finding what a graph only repeats: the axes along which a mask does not vary, and the heads that
// are copies of each other.

#ifndef DROPFORGE_PASSES_ATTENTION_REPETITION_H
#define DROPFORGE_PASSES_ATTENTION_REPETITION_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// Rebuilds `value` with a size of 1 for each axis along which it is known to repeat.
Value removeRepeats(GraphBuilder &graph, Value value);

/// How many consecutive indices of `axis` are known to hold equal elements. It divides that axis's
/// size, and is 1 if nothing is known.
int64_t countRepeats(Value value, int64_t axis);

/// The shape to which all `values` broadcast. They have one rank.
Shape getCommonShape(ValueRange values);

} // namespace dropforge

#endif
