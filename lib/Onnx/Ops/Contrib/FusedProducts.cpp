// Converters for ONNX Runtime's matmuls and convolutions, which are fused with the transposes
// before them or the activation after them.

#include "lib/Onnx/Ops/Activations.h"
#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

Outputs convertFusedMatMul(Node &node) {
  GraphBuilder &graph = node.graph;
  requireSameElementType(node.getInputs());
  double alpha = node.getFloat("alpha");
  // A half-precision result could overflow before `alpha` scales it down.
  Type type = getElementType(node.getInput(0)), working = alpha == 1 ? type : widenHalf(type);
  auto read = [&](size_t position, const std::string &side) {
    bool movesBatch = node.getFlag("transBatch" + side);
    Value operand = graph.cast(node.getFloatInput(position, movesBatch ? 3 : 1), working);
    // With `transBatch`, the matrix is on the first and the last axis.
    if (movesBatch)
      operand = graph.moveAxis(operand, 0, getRank(operand) - 2);
    return node.getFlag("trans" + side) && getRank(operand) > 1 ? graph.transposeMatrix(operand)
                                                                : operand;
  };
  Value lhs = read(0, "A");
  return graph.castBack(graph.mul(buildMatMul(node, lhs, read(1, "B")), alpha), type);
}

/// Applies the node's `activation`, if it has one. `parameter` gives the activation's parameters,
/// by their number.
Value activate(Node &node, Value x, function_ref<double(size_t)> parameter) {
  GraphBuilder &graph = node.graph;
  if (!node.hasAttribute("activation"))
    return x;
  std::string name =
      node.getChoice("activation", {"Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu",
                                    "ParametricSoftplus", "Relu", "ScaledTanh", "Selu", "Sigmoid",
                                    "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (llvm::is_contained({"Relu", "Sigmoid", "Softplus", "Tanh"}, name))
    return graph.unary(*symbolizeUnaryKind(StringRef(name).lower()), x);
  if (name == "Softsign")
    return buildSoftsign(graph, x);
  if (name == "HardSwish")
    return buildHardSwish(graph, x);
  double first = parameter(0);
  if (name == "Elu")
    return buildElu(graph, x, first);
  if (name == "LeakyRelu")
    return buildLeakyRelu(graph, x, graph.splat(first, x));
  if (name == "ThresholdedRelu")
    return buildThresholdedRelu(graph, x, first);
  double second = parameter(1);
  if (name == "Clip") {
    x = graph.max(x, graph.splat(first, x));
    return graph.min(x, graph.splat(second, x));
  }
  if (name == "HardSigmoid")
    return buildHardSigmoid(graph, x, first, second);
  if (name == "Selu")
    return graph.mul(buildElu(graph, x, first), second);
  return buildScaled(graph, name == "ScaledTanh" ? UnaryKind::Tanh : UnaryKind::Softplus, x, first,
                     second);
}

Outputs convertFusedGemm(Node &node) {
  node.getFloatInput(0);
  return activate(node, convertAs("Gemm", node)[0].tensor, [&](size_t number) {
    return node.getFloat(number == 0                              ? "activation_alpha"
                         : node.getString("activation") == "Selu" ? "activation_gamma"
                                                                  : "activation_beta");
  });
}

Outputs convertFusedConv(Node &node) {
  constexpr size_t residual = 3;
  Value y = convertAs("Conv", node)[0].tensor;
  if (node.hasInput(residual)) {
    requireSameElementType({y, node.getInput(residual)});
    y = node.graph.add(y, node.requireShape(node.getInput(residual), getShape(y),
                                            "'Z' must match the convolution's result"));
  }
  return activate(node, y, [&](size_t number) {
    SmallVector<float> parameters = node.getFloats("activation_params");
    if (number >= parameters.size())
      refuse(DiagnosticCode::UnsupportedAttribute, "'activation_params' is too short for {0}",
             node.getString("activation"));
    return parameters[number];
  });
}

/// The weights have their channels last too.
Outputs convertNhwcConv(Node &node) {
  GraphBuilder &graph = node.graph;
  Value image = toChannelsFirst(graph, node.getFloatInput(0, 3));
  Value weights = toChannelsFirst(graph, node.getFloatInput(1, 3));
  return toChannelsLast(graph, buildConvolution(node, image, weights));
}

} // namespace

void registerFusedProductOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr bool optional = false;
  constexpr int64_t off = 0;
  auto declareMatMul = [](const char *name, StringRef inputs) -> onnx::OpSchema {
    return declareContribOp(name, inputs)
        .Attr("alpha", "", Attribute::FLOAT, 1.0F)
        .Attr("transA", "", Attribute::INT, int64_t(off))
        .Attr("transB", "", Attribute::INT, int64_t(off));
  };
  registry.add(declareMatMul("TransposeMatMul", "A B"), convertFusedMatMul);
  registry.add(declareMatMul("FusedMatMul", "A B")
                   .Attr("transBatchA", "", Attribute::INT, off)
                   .Attr("transBatchB", "", Attribute::INT, off),
               convertFusedMatMul);
  registry.add(declareMatMul("FusedGemm", "A B C?")
                   .Attr("activation", "", Attribute::STRING, optional)
                   .Attr("activation_alpha", "", Attribute::FLOAT, optional)
                   .Attr("activation_beta", "", Attribute::FLOAT, optional)
                   .Attr("activation_gamma", "", Attribute::FLOAT, optional)
                   .Attr("beta", "", Attribute::FLOAT, 1.0F),
               convertFusedGemm);
  auto declareConv = [](const char *name, StringRef inputs) -> onnx::OpSchema {
    return withWindowAttributes(declareContribOp(name, inputs))
        .Attr("group", "", Attribute::INT, optional);
  };
  registry.add(declareConv("FusedConv", "X W B? Z?")
                   .Attr("activation", "", Attribute::STRING, optional)
                   .Attr("activation_params", "", Attribute::FLOATS, optional),
               convertFusedConv);
  registry.add(declareConv("NhwcConv", "X W B?"), convertNhwcConv);
}

} // namespace dropforge
