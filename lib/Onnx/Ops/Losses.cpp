// Converters for ONNX's loss ops, with which a model computes its own loss.

#include "dropforge/IR/Labels.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Builds the negative log-likelihood of the node's labels, with its class weights and its
/// reduction. `scores` are log-probabilities, with the classes on the last axis.
Value buildLikelihoodLoss(Node &node, Value scores) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(scores);
  Type type = getElementType(scores), wide = widenHalf(type);
  if (!isInteger(node.getInput(1).getType()))
    refuse(DiagnosticCode::UnsupportedType, "the labels must be integers, but are {0}",
           getElementName(node.getInput(1).getType()));
  Value given = node.requireShape(node.getInput(1), ArrayRef(shape).drop_back(),
                                  "the labels must match the scores, less their classes");
  Labels labels(graph, graph.cast(given, graph.builder.getI64Type()), shape.back(),
                node.hasAttribute("ignore_index") ? std::optional(node.getInt("ignore_index"))
                                                  : std::nullopt);

  Value weights = graph.cast(labels.getCounted(), wide);
  if (node.hasInput(2)) {
    Value table =
        node.requireShape(node.getInput(2), shape.back(), "each class must have one weight");
    weights = graph.keepWhere(labels.getCounted(),
                              graph.gather(graph.cast(table, wide), labels.getIndices(), 0));
  }
  Value loss = graph.neg(graph.mul(graph.cast(labels.pick(scores), wide), weights));
  std::string reduction = node.getChoice("reduction", {"none", "sum", "mean"});
  if (reduction != "none")
    loss = graph.reduceAll(ReduceKind::Sum, loss);
  if (reduction == "mean")
    loss = graph.div(loss, graph.reduceAll(ReduceKind::Sum, weights));
  return graph.castBack(loss, type);
}

Value getClassesLast(Node &node) {
  Value scores = node.getFloatInput(0, 2);
  return node.graph.moveAxis(scores, 1, getRank(scores) - 1);
}

Outputs convertNegativeLogLikelihoodLoss(Node &node) {
  return buildLikelihoodLoss(node, getClassesLast(node));
}

Outputs convertSoftmaxCrossEntropyLoss(Node &node) {
  Value scores = node.graph.create<SoftmaxOp>(getClassesLast(node), /*log=*/true);
  return {buildLikelihoodLoss(node, scores), node.graph.moveAxis(scores, getRank(scores) - 1, 1)};
}

} // namespace

void registerLossOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"NegativeLogLikelihoodLoss", convertNegativeLogLikelihoodLoss},
      {"SoftmaxCrossEntropyLoss", convertSoftmaxCrossEntropyLoss},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
