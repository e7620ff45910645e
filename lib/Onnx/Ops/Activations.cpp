// Converters for the activations that take more than one `df.unary`, and for Softmax, LogSoftmax
// and Hardmax.

#include "lib/Onnx/Ops/Activations.h"

#include "dropforge/IR/Ops/Softmax.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

Outputs convertGelu(Node &node) {
  std::string form = node.getChoice("approximate", {"none", "tanh"});
  return node.graph.unary(form == "tanh" ? UnaryKind::GeluTanh : UnaryKind::Gelu, node.getInput(0));
}

Outputs convertLeakyRelu(Node &node) {
  Value x = node.getInput(0);
  return buildLeakyRelu(node.graph, x, node.graph.splat(node.getFloat("alpha"), x));
}

Outputs convertPRelu(Node &node) {
  requireSameElementType(node.getInputs());
  Value x = node.getInput(0), slope = node.getInput(1);
  // Before opset 7, a 1-D slope has one element for each channel, on axis 1 of the input.
  if (node.getVersion() < 7 && getRank(slope) == 1)
    while (getRank(slope) < getRank(x) - 1)
      slope = node.graph.unsqueeze(slope, 1);
  return buildLeakyRelu(node.graph, x, node.broadcastTo(slope, getShape(x)));
}

Outputs convertThresholdedRelu(Node &node) {
  return buildThresholdedRelu(node.graph, node.getFloatInput(0), node.getFloat("alpha"));
}

Outputs convertHardSigmoid(Node &node) {
  return buildHardSigmoid(node.graph, node.getInput(0), node.getFloat("alpha"),
                          node.getFloat("beta"));
}

Outputs convertHardSwish(Node &node) { return buildHardSwish(node.graph, node.getInput(0)); }

Outputs convertElu(Node &node) {
  return buildElu(node.graph, node.getFloatInput(0), node.getFloat("alpha"));
}

Outputs convertSelu(Node &node) {
  return node.graph.mul(convertElu(node)[0].tensor, node.getFloat("gamma"));
}

Outputs convertCelu(Node &node) {
  double alpha = node.getFloat("alpha");
  if (alpha == 0)
    refuse(DiagnosticCode::UnsupportedAttribute, "'alpha' must not be 0");
  return buildElu(node.graph, node.getFloatInput(0), alpha, 1 / alpha);
}

Outputs convertSoftsign(Node &node) { return buildSoftsign(node.graph, node.getFloatInput(0)); }

Outputs convertMish(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = node.getFloatInput(0);
  return graph.mul(x, graph.unary(UnaryKind::Tanh, graph.unary(UnaryKind::Softplus, x)));
}

Outputs convertSwish(Node &node) {
  return buildSwish(node.graph, node.getFloatInput(0), node.getFloat("alpha"));
}

Outputs convertShrink(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = node.getFloatInput(0);
  Value shrunk = graph.sub(x, graph.mul(graph.unary(UnaryKind::Sign, x), node.getFloat("bias")));
  Value isSmall =
      graph.compare(Predicate::Le, graph.unary(UnaryKind::Abs, x), node.getFloat("lambd"));
  return graph.select(isSmall, graph.splat(0, x), shrunk);
}

Outputs convertHardmax(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input));
  Value rows = node.getVersion() < 13 ? graph.flattenFrom(input, axis) : input;
  Value isFirst = graph.compare(Predicate::Eq, graph.iota(getShape(rows), axis),
                                graph.argExtreme(ReduceKind::Max, rows, axis));
  return graph.reshape(graph.cast(isFirst, getElementType(input)), getShape(input));
}

template <bool Log>
Outputs convertSoftmax(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input)), last = getRank(input) - 1;
  // `df.softmax` normalises the last axis. Before opset 13, ONNX normalises all axes from `axis` on
  // together, and from then on only `axis` itself.
  if (node.getVersion() < 13)
    return graph.reshape(graph.create<SoftmaxOp>(graph.flattenFrom(input, axis), Log),
                         getShape(input));
  return graph.moveAxis(graph.create<SoftmaxOp>(graph.moveAxis(input, axis, last), Log), last,
                        axis);
}

} // namespace

void registerActivationOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Celu", convertCelu},
      {"Elu", convertElu},
      {"Gelu", convertGelu},
      {"Hardmax", convertHardmax},
      {"HardSigmoid", convertHardSigmoid},
      {"HardSwish", convertHardSwish},
      {"LeakyRelu", convertLeakyRelu},
      {"LogSoftmax", convertSoftmax</*Log=*/true>},
      {"Mish", convertMish},
      {"PRelu", convertPRelu},
      {"Selu", convertSelu},
      {"Shrink", convertShrink},
      {"Softmax", convertSoftmax</*Log=*/false>},
      {"Softsign", convertSoftsign},
      {"Swish", convertSwish},
      {"ThresholdedRelu", convertThresholdedRelu},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
