// Layout propagation: sinks transposes towards the outputs, until they cancel.
//
// ONNX keeps images channels first (NCHW), and the kernels want them channels last (NHWC). The
// importer converts each layer on its own, so it wraps each in a pair of transposes. Most ops
// between two layers work in any layout, so the transpose after one layer can move below them, and
// then meets its inverse before the next layer:
//
//   imported:   conv -> [to NCHW] -> add -> relu -> [to NHWC] -> conv
//   sunk:       conv -> add -> relu -> [to NCHW] -> [to NHWC] -> conv
//   cancelled:  conv -> add -> relu -> conv
//
// The other operands of such an op must change their layout too. That is free for a bias, which is
// a constant, and for a residual branch, which ends in the same transpose. If it is not free for
// some operand, the transpose stays where it is.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_PROPAGATELAYOUT
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether `op` can compute its result in any order of axes, given operands in that order.
bool acceptsAnyLayout(Operation *op) {
  return isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, RoundSaturateOp, RebindOp, StretchOp,
             SliceOp, PadOp, ConcatOp, ReduceOp>(op);
}

/// Whether applying the inverse of `permutation` to `value` costs nothing at run time: it cancels a
/// transpose, folds into a constant or a broadcast, or moves only axes of size 1.
bool isFreeToUntranspose(Value value, ArrayRef<int64_t> permutation) {
  if (auto transpose = value.getDefiningOp<TransposeOp>())
    return transpose.getPermutation() == permutation;
  return isa_and_nonnull<ConstantOp, BroadcastOp>(value.getDefiningOp()) ||
         keepsElementOrder(getShape(value), invert(permutation));
}

/// Transposes `value`. If that is a broadcast, its small input is transposed and broadcast again.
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

/// Sinks a transpose below a gather by one vector of indices, such as a Resize between two
/// convolutions. Returns null if the gathered axis would become the last one, since the kernel
/// would then fetch single elements and not whole rows.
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

/// Sinks a transpose below an InstanceNorm or a GroupNorm, which is a `df.layer_norm` of an image
/// that is reshaped to `[batch, groups, rest]`. With the channels last, a row of that is scattered
/// over the whole image. So the moments are reduced for each channel, with the lanes along the
/// channels, and then for each group.
Value sinkThroughGroupNorm(GraphBuilder &graph, LayerNormOp op) {
  constexpr int64_t fewestChannels = 8;
  auto transpose = getViewedValue(op.getInput()).getDefiningOp<TransposeOp>();
  if (!transpose || op.getRms() || getRank(op) != 3 || getRank(transpose) < 3)
    return nullptr;
  Value image = transpose.getInput();
  ArrayRef<int64_t> permutation = transpose.getPermutation();
  Shape shape = getShape(image), rows = getShape(op);
  int64_t last = getRank(image) - 1, channels = shape[last].getStatic().value_or(0),
          groups = rows[1].getStatic().value_or(0);
  if (permutation[0] != 0 || permutation[1] != last || shape[0] != rows[0] ||
      product(shape) != product(rows) || channels < fewestChannels || groups == 0 ||
      channels % groups != 0)
    return nullptr;

  auto averageGroups = [&](Value x) {
    Value means = graph.reduce(ReduceKind::Mean, x, llvm::to_vector(llvm::seq<int64_t>(1, last)));
    if (groups == channels)
      return means;
    Shape grouped = {shape[0], groups, channels / groups};
    return graph.reshape(
        graph.broadcast(graph.reduce(ReduceKind::Mean, graph.reshape(means, grouped), 2), grouped),
        getShape(means));
  };
  Value x = graph.cast(image, widenHalf(getElementType(image)));
  Value centred = graph.sub(x, averageGroups(x));
  Value variance =
      graph.add(averageGroups(graph.square(centred)), op.getEpsilon().convertToDouble());
  Value result = graph.mul(centred, graph.reciprocal(graph.unary(UnaryKind::Sqrt, variance)));
  return graph.reshape(graph.transpose(graph.castBack(result, getElementType(image)), permutation),
                       rows);
}

/// PyTorch exports a GroupNorm as an InstanceNorm between two reshapes, with a bias of zeros. This
/// drops that bias and merges the reshapes, so that a sunk transpose reaches the ops after them.
Value mergeReshapes(GraphBuilder &graph, ReshapeOp op) {
  Value input = op.getInput();
  if (auto sum = input.getDefiningOp<BinaryOp>();
      sum && sum.getKind() == BinaryKind::Add && matchSplat(sum.getRhs()) == 0)
    input = sum.getLhs();
  auto first = input.getDefiningOp<ReshapeOp>();
  return first && first.getInput().getDefiningOp<TransposeOp>() ? graph.reshape(input, getShape(op))
                                                                : nullptr;
}

/// Rewrites `op(transpose(x), ...)` as `transpose(op(x, ...))`, and a transpose of a transpose as
/// one or none. Returns null if `op` stays as it is.
Value sinkTransposes(GraphBuilder &graph, Operation *op) {
  if (auto transpose = dyn_cast<TransposeOp>(op))
    return transposeCheaply(graph, transpose.getInput(), transpose.getPermutation());
  if (auto gather = dyn_cast<GatherOp>(op))
    return sinkThroughGather(graph, gather);
  if (auto norm = dyn_cast<LayerNormOp>(op))
    return sinkThroughGroupNorm(graph, norm);
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return mergeReshapes(graph, reshape);
  if (!acceptsAnyLayout(op))
    return nullptr;
  for (Value candidate : op->getOperands()) {
    auto transpose = candidate.getDefiningOp<TransposeOp>();
    if (!transpose)
      continue;
    ArrayRef<int64_t> permutation = transpose.getPermutation();
    if (!llvm::all_of(op->getOperands(),
                      [&](Value value) { return isFreeToUntranspose(value, permutation); }))
      return nullptr;
    SmallVector<int64_t> inverse = invert(permutation);
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value value) { return transposeCheaply(graph, value, inverse); });
    return graph.transpose(rebuild(graph, op, operands, inverse), permutation);
  }
  return nullptr;
}

/// Says why `transpose` could not sink below `reader`.
std::string explainObstacle(TransposeOp transpose, Operation *reader) {
  if (isa<func::ReturnOp>(reader))
    return "the model's output must have that order of axes";
  if (isa<YieldOp>(reader))
    return "the result of a loop's body must have that order of axes";
  std::string name = isSameNode(transpose, reader) ? "this node's kernel" : describeNode(reader);
  if (acceptsAnyLayout(reader))
    return name + " has another operand, which would then need a transpose of its own";
  return name + " needs that order of axes";
}

/// Constant folding removes the transpose of a constant, `--df-choose-state-layout` that of a
/// parameter, and canonicalisation one that moves only axes of size 1.
bool movesDataInEachRun(TransposeOp op) {
  return !isa_and_nonnull<ConstantOp, ReadOp>(op.getInput().getDefiningOp()) &&
         !keepsElementOrder(getShape(op.getInput()), op.getPermutation());
}

struct PropagateLayout : impl::PropagateLayoutBase<PropagateLayout> {
  void runOnOperation() override {
    // One sweep suffices, since each op sees the transposes that were moved down to it.
    getOperation().walk([&](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      if (Value replacement = sinkTransposes(graph, op)) {
        numSunk += !isa<TransposeOp, ReshapeOp>(op);
        rewriter.replaceOp(op, replacement);
      }
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);

    getOperation().walk([&](TransposeOp op) {
      if (op->use_empty() || !movesDataInEachRun(op))
        return;
      ++numLeft;
      remark(op, [&] {
        return formatv("a transpose of {0} to {1} stays: {2}", describeTensor(op.getInput()),
                       printable(toString(getShape(op))), explainObstacle(op, *op->user_begin()))
            .str();
      });
    });
  }
};

} // namespace
} // namespace dropforge
