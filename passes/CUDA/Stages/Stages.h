// The rewrites of `--df-split-into-stages`. Each builds the replacement of an op, or returns null
// if the op's own kernel is good enough.

#ifndef DROPFORGE_PASSES_CUDA_STAGES_STAGES_H
#define DROPFORGE_PASSES_CUDA_STAGES_STAGES_H

#include "dropforge/IR/Gpu.h"
#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

class CumulateOp;
class LayerNormGradientOp;
class LayerNormOp;
class PoolOp;
class ReduceOp;
class ScatterOp;
class SoftmaxGradientOp;
class SoftmaxOp;
class SortOp;

Value splitIntoStages(GraphBuilder &graph, ReduceOp op);
Value splitIntoStages(GraphBuilder &graph, PoolOp op);
Value splitIntoStages(GraphBuilder &graph, CumulateOp op);
Value splitIntoStages(GraphBuilder &graph, ScatterOp op);
Value splitIntoStages(GraphBuilder &graph, SortOp op);
Value splitIntoStages(GraphBuilder &graph, SoftmaxOp op);
Value splitIntoStages(GraphBuilder &graph, SoftmaxGradientOp op);
Value splitIntoStages(GraphBuilder &graph, LayerNormOp op);
Value splitIntoStages(GraphBuilder &graph, LayerNormGradientOp op);

/// A block for each of this many rows keeps a GPU busy.
constexpr int64_t enoughRows = 2 * Gpu::multiprocessors;

/// Reshapes `axis` into chunks of `length`. The last is filled up with zeros.
inline Value splitIntoChunks(GraphBuilder &graph, Value input, int64_t axis, const Dim &length) {
  Shape shape = getShape(input);
  Dim chunks = ceilDiv(shape[axis], length);
  Value padded = graph.padAxis(input, axis, 0, chunks * length - shape[axis]);
  shape[axis] = length;
  shape.insert(shape.begin() + axis, chunks);
  return graph.reshape(padded, shape);
}

} // namespace dropforge

#endif
