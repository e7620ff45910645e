// The gradient rule of attention.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Attention.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

/// Sums `gradient`, which has a head for each query head, over those that share a head of `like`.
Value sumGroups(GraphBuilder &graph, Value gradient, Value like) {
  if (gradient.getType() == like.getType())
    return gradient;
  Shape shape = getShape(like);
  shape.insert(shape.begin() + 3, floorDiv(getShape(gradient)[2], shape[2]));
  return graph.reshape(graph.reduce(ReduceKind::Sum, graph.reshape(gradient, shape), 3),
                       getShape(like));
}

/// A sink has no value, so the gradient of its score is its weight times `0 - delta`.
Value buildSinksGradient(GraphBuilder &graph, AttentionOp op, Value deltas) {
  Value greatest = graph.pick(op.getStatistics(), 3, 0), sum = graph.pick(op.getStatistics(), 3, 1);
  Value shifted = graph.sub(graph.moveAxis(op.getSinks(), 1, 2), greatest);
  Value weights = graph.div(graph.unary(UnaryKind::Exp, shifted), sum);
  return graph.moveAxis(graph.neg(graph.mul(weights, deltas)), 2, 1);
}

LogicalResult propagateAttention(AttentionOp op, Backpropagation &backward) {
  if (backward.get(op.getStatistics()) || op.isSplit())
    return op.emitOpError("has a gradient only for its whole output");
  if (op.getFactors() && backward.needs(op.getFactors()))
    return op.emitError()
           << DiagnosticCode::NotTrainable
           << "a dropout has no gradient for its ratio, which depends on a parameter";
  GraphBuilder &graph = backward.graph;
  Value dy = backward.get(op.getOutput());
  Value deltas = graph.squeeze(graph.reduce(ReduceKind::Sum, graph.mul(dy, op.getOutput()), 3), 3);
  auto forEachQueryHead = [&](Value heads) {
    Shape shape = getShape(heads);
    shape[2] = getShape(dy)[2];
    return getTensorType(shape, getElementType(dy));
  };
  // The gradient of a bias is stored for all keys, so none is skipped.
  bool needsBias = op.getBias() && backward.needs(op.getBias());
  auto gradients = AttentionGradientOp::create(
      graph.builder, op.getLoc(), op.getQueries().getType(), forEachQueryHead(op.getKeys()),
      forEachQueryHead(op.getValues()), needsBias ? op.getBias().getType() : nullptr,
      op.getQueries(), op.getKeys(), op.getValues(), op.getMask(), op.getBias(),
      needsBias ? nullptr : op.getSpans(), op.getFactors(), op.getScaleAttr(), op.getSoftcapAttr(),
      dy, op.getStatistics(), deltas);
  backward.send(op.getQueries(), [&] { return gradients.getQueriesGradient(); });
  backward.send(op.getKeys(),
                [&] { return sumGroups(graph, gradients.getKeysGradient(), op.getKeys()); });
  backward.send(op.getValues(),
                [&] { return sumGroups(graph, gradients.getValuesGradient(), op.getValues()); });
  if (needsBias)
    backward.add(op.getBias(), gradients.getBiasGradient());
  if (op.getSinks())
    backward.send(op.getSinks(), [&] { return buildSinksGradient(graph, op, deltas); });
  return success();
}

} // namespace

static const RegisterGradient<AttentionOp, propagateAttention> attentionGradient;

} // namespace dropforge
