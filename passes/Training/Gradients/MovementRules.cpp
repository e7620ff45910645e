// The gradient rules of the ops that only move elements. Each moves the gradient back the same way,
// and adds where an element was used more than once.

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

/// Sums the gradient over the repeated axes. All broadcasts are explicit ops, so the elementwise
/// rules need no such sum.
void propagateBroadcast(BroadcastOp op, Value dy, Backpropagation &backward) {
  Shape from = getShape(op.getInput()), aligned = from, to = getShape(op);
  aligned.insert(aligned.begin(), to.size() - from.size(), 1);
  auto axes = llvm::filter_to_vector(llvm::seq(getRank(op)),
                                     [&](int64_t axis) { return aligned[axis] != to[axis]; });
  GraphBuilder &graph = backward.graph;
  backward.add(op.getInput(), graph.reshape(graph.reduce(ReduceKind::Sum, dy, axes), from));
}

/// Adds the gradient along each axis that may be repeated, by a scatter whose indices are either
/// all different or all 0.
void propagateStretch(StretchOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Shape shape = getShape(op);
  for (auto [axis, size] : llvm::enumerate(getShape(op.getInput()))) {
    if (size == shape[axis])
      continue;
    Value sources = graph.clampIndex(graph.iota(std::exchange(shape[axis], size), 0), size);
    dy = graph.scatter(ScatterKind::Add, dy, graph.filled(0, shape, getElementType(dy)), sources,
                       int64_t(axis));
  }
  backward.add(op.getInput(), dy);
}

void propagateReshape(ReshapeOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.reshape(dy, getShape(op.getInput())));
}

void propagateRebind(RebindOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.rebind(dy, getShape(op.getInput())));
}

void propagateTranspose(TransposeOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.transpose(dy, invert(op.getPermutation())));
}

/// Undoes a slice along one axis: puts the elements of `dy` back at `start + i*step`, in an axis of
/// `size` that is zero elsewhere.
Value unslice(GraphBuilder &graph, Value dy, int64_t axis, Dim start, int64_t step,
              const Dim &size) {
  Shape shape = getShape(dy);
  Dim count = shape[axis];
  if (count == 1)
    step = 1;
  if (step < 0) {
    dy = graph.flip(dy, axis);
    start = start + (count - 1) * step;
    step = -step;
  }
  if (step == 1)
    return graph.padAxis(dy, axis, start, size - start - count);
  // Put `step - 1` zeros after each element, and then cut the padded axis to its size.
  shape[axis] = count * step;
  Value spaced =
      graph.reshape(graph.padAxis(graph.unsqueeze(dy, axis + 1), axis + 1, 0, step - 1), shape);
  return graph.narrow(graph.padAxis(spaced, axis, start, size), axis, 0, size);
}

void propagateSlice(SliceOp op, Value dy, Backpropagation &backward) {
  for (auto [axis, start, step, size] :
       llvm::enumerate(op.getStart().getDims(), op.getStep(), getShape(op.getInput())))
    dy = unslice(backward.graph, dy, int64_t(axis), start, step, size);
  backward.add(op.getInput(), dy);
}

void propagatePad(PadOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(),
               backward.graph.slice(dy, op.getLow().getDims(), SmallVector<int64_t>(getRank(op), 1),
                                    getShape(op.getInput())));
}

void propagateConcat(ConcatOp op, Value dy, Backpropagation &backward) {
  Dim start = 0;
  for (Value input : op.getInputs()) {
    Dim size = getShape(input)[op.getAxis()];
    backward.send(input,
                  [&] { return backward.graph.narrow(dy, int64_t(op.getAxis()), start, size); });
    start = start + size;
  }
}

void propagateGather(GatherOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  backward.add(op.getInput(), graph.scatter(ScatterKind::Add, dy, graph.splat(0, op.getInput()),
                                            op.getIndices(), int64_t(op.getAxis())));
}

} // namespace

static const RegisterGradient<BroadcastOp, propagateBroadcast> broadcastGradient;
static const RegisterGradient<StretchOp, propagateStretch> stretchGradient;
static const RegisterGradient<ReshapeOp, propagateReshape> reshapeGradient;
static const RegisterGradient<RebindOp, propagateRebind> rebindGradient;
static const RegisterGradient<TransposeOp, propagateTranspose> transposeGradient;
static const RegisterGradient<SliceOp, propagateSlice> sliceGradient;
static const RegisterGradient<PadOp, propagatePad> padGradient;
static const RegisterGradient<ConcatOp, propagateConcat> concatGradient;
static const RegisterGradient<GatherOp, propagateGather> gatherGradient;

} // namespace dropforge
