// The gradient rules of the ops that combine many elements into one: reductions, cumulative sums
// and products, and scatters.

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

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
  case ReduceKind::Product: {
    // An element's derivative is the product of the others. Dividing the result by the element
    // would fail at a zero, so the zeros are left out of the product and counted instead.
    Value isZero = graph.compare(Predicate::Eq, x, 0),
          nonzero = graph.select(isZero, graph.splat(1, x), x);
    Value scaled = graph.mul(dy, graph.reduce(ReduceKind::Product, nonzero, op.getAxes()));
    Value zeros = spread(count(isZero));
    Value othersAreNonzero = graph.compare(Predicate::Eq, zeros, graph.cast(isZero, type));
    return backward.add(x, graph.keepWhere(othersAreNonzero, graph.div(spread(scaled), nonzero)));
  }
  }
}

void propagateCumulate(CumulateOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  auto axis = int64_t(op.getAxis());
  if (op.getKind() == ReduceKind::Sum)
    return backward.add(op.getInput(),
                        graph.flip(graph.cumulate(op.getKind(), graph.flip(dy, axis), axis), axis));
  // A cumulative product has `dx[i] = y[i-1] * t[i]`, where `t[i] = dy[i] + x[i+1] * t[i+1]`.
  // A reverse scan computes `t`. This avoids dividing by `x`, which may be zero.
  Value x = graph.moveAxis(op.getInput(), axis, 0);
  Shape shape = getShape(x);
  Value zeros = graph.filled(0, ArrayRef(shape).drop_front(), getElementType(x));
  ScanOp scan = graph.scan(zeros, {x, graph.moveAxis(dy, axis, 0)}, /*reverse=*/true,
                           [&](ValueRange later, ValueRange items) -> SmallVector<Value> {
                             Value total = graph.add(later[0], items[1]);
                             return {graph.mul(total, items[0]), total};
                           });
  Value ones = graph.unsqueeze(graph.splat(1, zeros), 0);
  Value before = graph.narrow(graph.concat({ones, graph.moveAxis(op, axis, 0)}, 0), 0, 0, shape[0]);
  backward.add(op.getInput(), graph.moveAxis(graph.mul(scan.getResult(1), before), 0, axis));
}

/// Each element of a scatter's result is a reduction over one element of the base and the updates
/// that land on it. So each kind of scatter follows the rule of the matching reduction.
void propagateScatter(ScatterOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value base = op.getBase(), updates = op.getUpdates();
  auto gather = [&](Value table) {
    return graph.gather(table, op.getIndices(), int64_t(op.getAxis()));
  };
  auto scatter = [&](ScatterKind kind, Value values, Value table) {
    return graph.scatter(kind, values, table, op.getIndices(), int64_t(op.getAxis()));
  };
  auto toNumber = [&](Value mask) { return graph.cast(mask, getElementType(dy)); };
  Value ofBase = dy, ofUpdates = gather(dy);
  if (op.getKind() == ScatterKind::Set) {
    // Only the last update of an element counts. Scattering the updates' numbers shows which it is.
    Value numbers = graph.reshape(graph.iota(getElementCount(updates), 0), getShape(updates));
    Value last = scatter(ScatterKind::Set, numbers,
                         graph.filled(-1, getShape(base), getElementType(numbers)));
    ofBase = graph.keepWhere(graph.compare(Predicate::Lt, last, 0), dy);
    ofUpdates = graph.keepWhere(graph.compare(Predicate::Eq, gather(last), numbers), ofUpdates);
  } else if (op.getKind() == ScatterKind::Mul) {
    auto isZero = [&](Value x) { return toNumber(graph.compare(Predicate::Eq, x, 0)); };
    auto nonzero = [&](Value x) { return graph.add(x, isZero(x)); };
    Value zeros = scatter(ScatterKind::Add, isZero(updates), isZero(base));
    Value scaled = graph.mul(dy, scatter(ScatterKind::Mul, nonzero(updates), nonzero(base)));
    auto ofOthers = [&](Value x, Value allZeros, Value product) {
      return graph.keepWhere(graph.compare(Predicate::Eq, allZeros, isZero(x)),
                             graph.div(product, nonzero(x)));
    };
    ofBase = ofOthers(base, zeros, scaled);
    ofUpdates = ofOthers(updates, gather(zeros), gather(scaled));
  } else if (op.getKind() != ScatterKind::Add) {
    // For `min` and `max`, the values that tie share the gradient.
    Value baseWins = graph.compare(Predicate::Eq, base, op),
          updateWins = graph.compare(Predicate::Eq, updates, gather(op));
    Value share =
        graph.div(dy, scatter(ScatterKind::Add, toNumber(updateWins), toNumber(baseWins)));
    ofBase = graph.keepWhere(baseWins, share);
    ofUpdates = graph.keepWhere(updateWins, gather(share));
  }
  backward.send(base, [&] { return ofBase; });
  backward.send(updates, [&] { return ofUpdates; });
}

} // namespace

static const RegisterGradient<ReduceOp, propagateReduce> reduceGradient;
static const RegisterGradient<CumulateOp, propagateCumulate> cumulateGradient;
static const RegisterGradient<ScatterOp, propagateScatter> scatterGradient;

} // namespace dropforge
