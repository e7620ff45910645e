// Converters for ONNX Runtime's activations, most of which are fused with a bias.

#include "dropforge/IR/Ops/Softmax.h"
#include "lib/Onnx/Ops/Activations.h"
#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

/// The node's first input, plus the second if it has one.
Value readBiased(Node &node) {
  return addBias(node, node.getFloatInput(0, node.hasInput(1) ? 1 : 0), 1);
}

template <UnaryKind Kind>
Outputs convertGelu(Node &node) {
  return node.graph.unary(Kind, readBiased(node));
}

Outputs convertQuickGelu(Node &node) {
  return buildSwish(node.graph, node.getFloatInput(0), node.getFloat("alpha"));
}

Outputs convertBiasSplitGelu(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = readBiased(node);
  int64_t last = getRank(x) - 1;
  Dim half = floorDiv(getShape(x)[last], 2);
  node.facts.requireEqual(2 * half, getShape(x)[last], "the hidden size must be even");
  Value gate = graph.unary(UnaryKind::Gelu, graph.narrow(x, last, half, half));
  return graph.mul(graph.narrow(x, last, 0, half), gate);
}

Outputs convertBiasAdd(Node &node) {
  Value x = readBiased(node), skip = node.getInput(2);
  requireSameElementType({x, skip});
  return node.graph.add(x, node.requireShape(skip, getShape(x), "the skip must match the input"));
}

/// The bias has fewer rows than the scores. `is_inner_broadcast` says whether each of its rows
/// serves consecutive rows of the scores, or whether it repeats as a whole.
Outputs convertBiasSoftmax(Node &node) {
  GraphBuilder &graph = node.graph;
  Value scores = node.getFloatInput(0, 1), bias = node.getInput(1);
  requireSameElementType({scores, bias});
  Shape shape = getShape(scores);
  int64_t axis = node.getAxis(getRank(scores));
  if (node.getFlag("is_inner_broadcast") && getRank(bias) >= getRank(scores) - axis)
    while (getRank(bias) < getRank(scores))
      bias = graph.unsqueeze(bias, getRank(bias) - (getRank(scores) - axis));
  Value rows = graph.flattenFrom(graph.add(scores, node.broadcastTo(bias, shape)), axis);
  return graph.reshape(graph.create<SoftmaxOp>(rows), shape);
}

} // namespace

void registerFusedActivationOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  registry.add(declareContribOp("BiasAdd", "X bias skip"), convertBiasAdd);
  registry.add(declareContribOp("BiasGelu", "A B"), convertGelu<UnaryKind::Gelu>);
  registry.add(declareContribOp("BiasSoftmax", "data bias")
                   .Attr("axis", "", Attribute::INT, int64_t(1))
                   .Attr("is_inner_broadcast", "", Attribute::INT),
               convertBiasSoftmax);
  registry.add(declareContribOp("BiasSplitGelu", "X bias"), convertBiasSplitGelu);
  registry.add(declareContribOp("FastGelu", "X bias?"), convertGelu<UnaryKind::GeluTanh>);
  registry.add(declareContribOp("Gelu", "X"), convertGelu<UnaryKind::Gelu>);
  registry.add(declareContribOp("QuickGelu", "X").Attr("alpha", "", Attribute::FLOAT, 1.702F),
               convertQuickGelu);
}

} // namespace dropforge
