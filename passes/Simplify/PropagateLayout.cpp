#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_PROPAGATELAYOUT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether undoing `permutation` on `value` costs nothing at run time.
bool canUndo(Value value, ArrayRef<int64_t> permutation) {
  if (auto transpose = value.getDefiningOp<TransposeOp>())
    return transpose.getPermutation() == permutation;
  return isa_and_nonnull<ConstantOp, BroadcastOp>(value.getDefiningOp()) ||
         keepsElementOrder(getShape(value), invert(permutation));
}

/// Transposes the input of a broadcast, and not its result.
Value transposeCheaply(GraphBuilder &graph, Value value, ArrayRef<int64_t> permutation) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return graph.transpose(value, permutation);
  Shape small = getShape(broadcast.getInput());
  small.insert(small.begin(), permutation.size() - small.size(), 1);
  return graph.broadcast(graph.transpose(graph.reshape(broadcast.getInput(), small), permutation),
                         permute(getShape(value), permutation));
}

/// Rebuilds `op` on operands that have been transposed by `inverse`.
Value rebuild(GraphBuilder &graph, Operation *op, ValueRange operands, ArrayRef<int64_t> inverse) {
  Shape shape = permute(getShape(op->getResult(0)), inverse);
  SmallVector<int64_t> newAxes = invert(inverse);
  if (auto concat = dyn_cast<ConcatOp>(op))
    return graph.concat(operands, newAxes[concat.getAxis()]);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return graph.reduce(reduce.getKind(), operands[0], permute(newAxes, reduce.getAxes()));
  if (auto slice = dyn_cast<SliceOp>(op))
    return graph.slice(operands[0], permute(slice.getStart().getDims(), inverse),
                       permute(slice.getStep(), inverse), shape);
  Operation *copy = graph.builder.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(getTensorType(shape, getElementType(op->getResult(0))));
  if (auto pad = dyn_cast<PadOp>(copy))
    pad.setLowAttr(DimsAttr::get(op->getContext(), permute(pad.getLow().getDims(), inverse)));
  return copy->getResult(0);
}

/// A gather by one vector keeps its axes. It takes the layout before a transpose if it then
/// copies whole rows, as a Resize between two convolutions does.
Value sinkThroughGather(GraphBuilder &graph, GatherOp op) {
  auto transpose = op.getInput().getDefiningOp<TransposeOp>();
  if (!transpose || op.getIndices().size() != 1 || getRank(op.getIndices()[0]) != 1)
    return nullptr;
  ArrayRef<int64_t> permutation = transpose.getPermutation();
  int64_t axis = permutation[op.getAxis()];
  if (axis == getRank(op) - 1)
    return nullptr;
  return graph.transpose(graph.gather(transpose.getInput(), op.getIndices(), axis), permutation);
}

/// Gives the result of `op` as a transpose, if its operands' transposes can move below it.
Value sinkTransposes(GraphBuilder &graph, Operation *op) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return transposeCheaply(graph, transpose.getInput(), transpose.getPermutation());
  if (auto gather = dyn_cast<GatherOp>(op))
    return sinkThroughGather(graph, gather);
  if (!isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, RebindOp, SliceOp, PadOp, ConcatOp,
           ReduceOp>(op))
    return nullptr;
  for (Value candidate : op->getOperands()) {
    auto transpose = candidate.getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    ArrayRef<int64_t> permutation = transpose.getPermutation();
    if (!llvm::all_of(op->getOperands(), [&](Value value) { return canUndo(value, permutation); }))
      return nullptr;
    SmallVector<int64_t> inverse = invert(permutation);
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value value) { return transposeCheaply(graph, value, inverse); });
    return graph.transpose(rebuild(graph, op, operands, inverse), permutation);
  }
  return nullptr;
}

struct PropagateLayout : impl::PropagateLayoutBase<PropagateLayout> {
  void runOnOperation() override {
    // One sweep suffices, since each op sees the transposes that were moved down to it.
    getOperation().walk([](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      if (Value replacement = sinkTransposes(graph, op))
        rewriter.replaceOp(op, replacement);
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
