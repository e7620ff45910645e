// Spells out the softmaxes and normalisations whose rows are long and few, as those of an
// InstanceNorm are. Their reductions can then be split.

#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "passes/CUDA/Stages/Stages.h"

namespace dropforge {

static Dim countRows(Value tensor) { return product(ArrayRef(getShape(tensor)).drop_back()); }

static Value reduceRows(GraphBuilder &graph, ReduceKind kind, Value input) {
  return graph.reduce(kind, input, getRank(input) - 1);
}

/// A symbolic length of a normalisation is that of an image or a sound, and so may be huge.
static bool hasLongFewRows(Value normalized) {
  return !isKnownLessOrEqual(getShape(normalized).back(), Gpu::maxRegisterRow) &&
         !isKnownLessOrEqual(enoughRows, countRows(normalized));
}

/// A softmax of symbolic length is over a sequence, and one with symbolic rows is over the
/// vocabulary for each token. Those usually have enough rows, and would pay for the extra passes.
static bool isLongAndFewForSure(Value probabilities) {
  constexpr int64_t largestVocabulary = 1 << 18;
  Dim length = getShape(probabilities).back();
  return hasLongFewRows(probabilities) && length.isStatic() &&
         (countRows(probabilities).isStatic() || isKnownLess(largestVocabulary, length));
}

Value splitIntoStages(GraphBuilder &graph, SoftmaxOp op) {
  if (!isLongAndFewForSure(op))
    return nullptr;
  Value shifted = graph.sub(op.getInput(), reduceRows(graph, ReduceKind::Max, op.getInput()));
  Value exponentials = graph.unary(UnaryKind::Exp, shifted),
        total = reduceRows(graph, ReduceKind::Sum, exponentials);
  return op.getLog() ? graph.sub(shifted, graph.unary(UnaryKind::Log, total))
                     : graph.mul(exponentials, graph.reciprocal(total));
}

Value splitIntoStages(GraphBuilder &graph, SoftmaxGradientOp op) {
  if (!isLongAndFewForSure(op))
    return nullptr;
  Value dy = op.getGradient(), y = op.getOutput();
  if (op.getLog())
    return graph.sub(
        dy, graph.mul(graph.unary(UnaryKind::Exp, y), reduceRows(graph, ReduceKind::Sum, dy)));
  return graph.mul(y, graph.sub(dy, reduceRows(graph, ReduceKind::Sum, graph.mul(dy, y))));
}

/// The normalised input, and the reciprocal of each row's deviation.
static std::pair<Value, Value> normalize(GraphBuilder &graph, auto op) {
  Value x = op.getInput();
  Value centred = op.getRms() ? x : graph.sub(x, reduceRows(graph, ReduceKind::Mean, x));
  Value variance = reduceRows(graph, ReduceKind::Mean, graph.square(centred));
  Value scale = graph.reciprocal(
      graph.unary(UnaryKind::Sqrt, graph.add(variance, op.getEpsilon().convertToDouble())));
  return {graph.mul(centred, scale), scale};
}

Value splitIntoStages(GraphBuilder &graph, LayerNormOp op) {
  return hasLongFewRows(op) ? normalize(graph, op).first : nullptr;
}

Value splitIntoStages(GraphBuilder &graph, LayerNormGradientOp op) {
  if (!hasLongFewRows(op))
    return nullptr;
  auto [y, scale] = normalize(graph, op);
  Value dy = op.getGradient();
  Value centred = op.getRms() ? dy : graph.sub(dy, reduceRows(graph, ReduceKind::Mean, dy));
  Value projection = graph.mul(y, reduceRows(graph, ReduceKind::Mean, graph.mul(dy, y)));
  return graph.mul(graph.sub(centred, projection), scale);
}

} // namespace dropforge
