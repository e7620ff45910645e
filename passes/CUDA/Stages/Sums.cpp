// The stages of long reductions and prefix sums, and of pools and scatters that are really such.

#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/Stages.h"
#include "passes/CUDA/Stages/Stages.h"

namespace dropforge {

Value splitIntoStages(GraphBuilder &graph, ReduceOp op) {
  // One block reads this many elements in about the time that a second launch takes.
  constexpr int64_t mostForOneBlock = 1 << 15;
  // With fewer, a block would spend more on combining its threads' sums than on reading.
  constexpr int64_t fewestForOneBlock = 32 * Gpu::blockThreads;
  Shape shape = getShape(op.getInput());
  Dim terms = product(permute(shape, op.getAxes())), results = getElementCount(op);
  auto last = llvm::find_if(llvm::reverse(shape), [](const Dim &size) { return size != 1; });
  int64_t resultsPerBlock =
      llvm::is_contained(op.getAxes(), shape.rend() - last - 1) ? 1 : Gpu::reducedColumns;
  Dim blocks = max(ceilDiv(results, resultsPerBlock), 1),
      elementsPerBlock = terms * min(results, resultsPerBlock);
  Dim parts = max(
      min(floorDiv(Gpu::residentBlocks, blocks), floorDiv(elementsPerBlock, fewestForOneBlock)), 1);
  if (parts == 1 || results == 0 || isKnownLessOrEqual(elementsPerBlock, mostForOneBlock))
    return nullptr;

  bool isMean = op.getKind() == ReduceKind::Mean;
  ReduceKind kind = isMean ? ReduceKind::Sum : op.getKind();
  Shape partial = getShape(op);
  partial.insert(partial.begin(), parts);
  Value first = graph.create<PartialReduceOp>(getTensorType(partial, getElementType(op)), kind,
                                              op.getInput(), op.getAxes());
  Value total = graph.squeeze(graph.reduce(kind, first, 0), 0);
  if (!isMean)
    return total;
  // The count is cast after its broadcast, since a cast before it would be a kernel of its own.
  Value count =
      graph.broadcast(graph.size(max(terms, 1), graph.builder.getI64Type()), getShape(total));
  return graph.div(total, graph.cast(count, getElementType(total)));
}

/// One thread walks each window. Large windows that tile the image, as an adaptive pool's do, are
/// the axes of a reduction instead.
Value splitIntoStages(GraphBuilder &graph, PoolOp op) {
  constexpr int64_t mostTaps = 64;
  WindowAttr window = op.getWindow();
  if (window.getTapCount() <= mostTaps || window.isPadded())
    return nullptr;
  Shape image = getShape(op.getInput()), result = getShape(op), tiles = {image.front()};
  SmallVector<int64_t> axes;
  for (auto [axis, size] : llvm::enumerate(window.getSize())) {
    Dim windows = result[axis + 1];
    if (windows * size != image[axis + 1] || window.getDilation()[axis] != 1 ||
        (windows != 1 && window.getStride()[axis] != size))
      return nullptr;
    tiles.append({windows, size});
    axes.push_back(int64_t(tiles.size()) - 1);
  }
  tiles.push_back(image.back());
  Type type = getElementType(op);
  Value input = graph.cast(graph.reshape(op.getInput(), tiles), widenHalf(type));
  ReduceKind kind = op.getKind() == PoolKind::Max ? ReduceKind::Max : ReduceKind::Mean;
  return graph.reshape(graph.cast(graph.reduce(kind, input, axes), type), result);
}

/// Builds the prefix sums of `input` in stages, or returns null if one kernel is good enough.
static Value scanInChunks(GraphBuilder &graph, Value input, int64_t axis) {
  Shape shape = getShape(input);
  Dim length = shape[axis], outer = product(ArrayRef(shape).take_front(axis)),
      inner = product(ArrayRef(shape).drop_front(axis + 1));
  // A block scans a row. Along another axis, one thread walks down each column.
  bool isRow = inner == 1;
  int64_t longestChunk = isRow ? 8 * Gpu::blockThreads : 32;
  if (isKnownLessOrEqual(length, 4 * longestChunk) ||
      isKnownLessOrEqual(isRow ? enoughRows : Gpu::residentThreads, outer * inner))
    return nullptr;

  Dim chunk = max(min(length, longestChunk), 1);
  Value local =
      graph.cumulate(ReduceKind::Sum, splitIntoChunks(graph, input, axis, chunk), axis + 1);
  Value sums = graph.narrow(local, axis + 1, chunk - 1, 1);
  Dim chunks = getShape(sums)[axis];
  Value previous = graph.narrow(graph.padAxis(sums, axis, 1, 0), axis, 0, chunks);
  Value before = chunks.isStatic() ? scanInChunks(graph, previous, axis) : nullptr;
  if (!before)
    before = graph.cumulate(ReduceKind::Sum, previous, axis);
  shape[axis] = chunks * chunk;
  return graph.narrow(graph.reshape(graph.add(local, before), shape), axis, 0, length);
}

/// A product in any other order could overflow where the one from the left does not.
Value splitIntoStages(GraphBuilder &graph, CumulateOp op) {
  return op.getKind() == ReduceKind::Sum ? scanInChunks(graph, op.getInput(), int64_t(op.getAxis()))
                                         : nullptr;
}

/// One warp makes all updates of a row in turn. That is slow for a table such as BERT's two token
/// types, whose gradient has a term from every token.
Value splitIntoStages(GraphBuilder &graph, ScatterOp op) {
  constexpr int64_t mostRows = 16, fewestLookups = 256;
  if (op.getKind() != ScatterKind::Add || op.getAxis() != 0 || op.getIndices().size() != 1 ||
      isBool(op.getType()))
    return nullptr;
  Shape shape = getShape(op);
  Dim rows = shape.front(), lookups = getElementCount(op.getIndices().front()),
      rowLength = product(ArrayRef(shape).drop_front());
  if (!isKnownLessOrEqual(rows, mostRows) || isKnownLess(lookups, fewestLookups))
    return nullptr;
  Shape terms = {lookups, rows, rowLength};
  Value index = graph.wrapIndex(graph.toIndices(op.getIndices().front()), rows);
  Value isOwn =
      graph.compare(Predicate::Eq, graph.iota(terms, 1), graph.reshape(index, {lookups, 1, 1}));
  Value updates = graph.broadcast(graph.reshape(op.getUpdates(), {lookups, 1, rowLength}), terms);
  Value sums = graph.reduce(ReduceKind::Sum, graph.keepWhere(isOwn, updates), 0);
  return graph.add(graph.reshape(sums, shape), op.getBase());
}

} // namespace dropforge
