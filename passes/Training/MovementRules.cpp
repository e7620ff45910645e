// The gradients of the ops that move and combine elements.

#include "passes/Training/Backpropagation.h"

namespace dropforge {
namespace {

/// Broadcasts are explicit, so this is the one place where gradients are summed over axes.
void propagateBroadcast(BroadcastOp op, Value dy, Backpropagation &backward) {
  Shape from = getShape(op.getInput()), aligned = from, to = getShape(op);
  aligned.insert(aligned.begin(), to.size() - from.size(), 1);
  auto axes = llvm::filter_to_vector(llvm::seq(getRank(op)),
                                     [&](int64_t axis) { return aligned[axis] != to[axis]; });
  GraphBuilder &graph = backward.graph;
  backward.add(op.getInput(), graph.reshape(graph.reduce(ReduceKind::Sum, dy, axes), from));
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

Value padAxis(GraphBuilder &graph, Value input, int64_t axis, const Dim &before, const Dim &after) {
  Shape low(getRank(input)), high(getRank(input));
  low[axis] = before;
  high[axis] = after;
  return graph.pad(input, low, high);
}

/// Puts the elements of one axis back where a slice took them from, among `size` zeros.
Value unslice(GraphBuilder &graph, Value dy, int64_t axis, Dim start, int64_t step,
              const Dim &size) {
  Shape shape = getShape(dy);
  Dim count = shape[axis];
  if (count == 1)
    step = 1;
  if (step < 0) {
    Shape first(shape.size());
    SmallVector<int64_t> steps(shape.size(), 1);
    first[axis] = count - 1;
    steps[axis] = -1;
    dy = graph.slice(dy, first, steps, shape);
    start = start + (count - 1) * step;
    step = -step;
  }
  if (step == 1)
    return padAxis(graph, dy, axis, start, size - start - count);
  shape[axis] = count * step;
  Value spaced =
      graph.reshape(padAxis(graph, graph.unsqueeze(dy, axis + 1), axis + 1, 0, step - 1), shape);
  return graph.narrow(padAxis(graph, spaced, axis, start, size), axis, 0, size);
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
  backward.add(op.getInput(), backward.graph.create<ScatterOp>(op.getInput().getType(), dy,
                                                               op.getIndices(), op.getAxis()));
}

void propagateScatter(ScatterOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.gather(dy, op.getIndices(), int64_t(op.getAxis())));
}

void propagateReduce(ReduceOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value x = op.getInput();
  Shape shape = getShape(x);
  Type type = getElementType(x);
  auto spread = [&](Value reduced) { return graph.broadcast(reduced, shape); };
  auto count = [&](Value mask) {
    return graph.reduce(ReduceKind::Sum, graph.cast(mask, type), op.getAxes());
  };
  switch (op.getKind()) {
  case ReduceKind::Sum:
    return backward.add(x, spread(dy));
  case ReduceKind::Mean:
    return backward.add(
        x, spread(graph.div(dy, graph.size(product(permute(shape, op.getAxes())), type))));
  case ReduceKind::Min:
  case ReduceKind::Max: { // Elements that tie share the gradient.
    Value wins = graph.compare(Predicate::Eq, x, spread(op));
    return backward.add(x, graph.keepWhere(wins, spread(graph.div(dy, count(wins)))));
  }
  case ReduceKind::Product: { // The product of the others, also where some are zero.
    Value isZero = graph.compare(Predicate::Eq, x, 0),
          nonzero = graph.select(isZero, graph.splat(1, x), x);
    Value scaled = graph.mul(dy, graph.reduce(ReduceKind::Product, nonzero, op.getAxes()));
    Value zeros = spread(count(isZero));
    Value othersAreNonzero = graph.compare(Predicate::Eq, zeros, graph.cast(isZero, type));
    return backward.add(x, graph.keepWhere(othersAreNonzero, graph.div(spread(scaled), nonzero)));
  }
  }
}

} // namespace

void attachMovementRules(MLIRContext &context) {
  attachRule<BroadcastOp, propagateBroadcast>(context);
  attachRule<ReshapeOp, propagateReshape>(context);
  attachRule<RebindOp, propagateRebind>(context);
  attachRule<TransposeOp, propagateTranspose>(context);
  attachRule<SliceOp, propagateSlice>(context);
  attachRule<PadOp, propagatePad>(context);
  attachRule<ConcatOp, propagateConcat>(context);
  attachRule<GatherOp, propagateGather>(context);
  attachRule<ScatterOp, propagateScatter>(context);
  attachRule<ReduceOp, propagateReduce>(context);
}

} // namespace dropforge
