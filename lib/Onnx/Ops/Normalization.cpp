// Converters for the normalisations that have no running statistics.

#include "lib/Onnx/Ops/Normalization.h"

#include "dropforge/IR/Ops/LayerNorm.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Multiplies `result` by the node's scale (input 1) and adds its bias (input 2), where present.
Value applyAffine(Node &node, Value result) {
  for (auto [position, kind] : {std::pair(1, BinaryKind::Mul), std::pair(2, BinaryKind::Add)})
    if (node.hasInput(position)) {
      requireSameElementType({result, node.getInput(position)});
      result = node.graph.binary(kind, result,
                                 node.broadcastTo(node.getInput(position), getShape(result)));
    }
  return result;
}

Outputs convertLayerNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input));
  Value rows =
      graph.create<LayerNormOp>(graph.flattenFrom(input, axis), APFloat(node.getFloat("epsilon")));
  Value result = applyAffine(node, graph.reshape(rows, getShape(input)));
  if (node.getOutputCount() == 1)
    return result;

  Type stash = node.getType("stash_type");
  auto [mean, variance] =
      graph.moments(graph.cast(input, stash), llvm::to_vector(llvm::seq(axis, getRank(input))));
  return {result, mean, buildInverseDeviation(graph, variance, node.getFloat("epsilon"))};
}

Outputs convertRMSNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0);
  input = graph.cast(input, widenHalf(getElementType(input)));
  int64_t axis = node.getAxis(getRank(input));
  double epsilon = node.getFloat("epsilon");
  Value rows =
      graph.create<LayerNormOp>(graph.flattenFrom(input, axis), APFloat(epsilon), /*rms=*/true);
  Value result = applyAffine(node, graph.castBack(graph.reshape(rows, getShape(input)),
                                                  getElementType(node.getFloatInput(1))));
  // Only ONNX Runtime's SimplifiedLayerNormalization has a second output.
  if (!node.hasOutput(1))
    return result;
  return {result,
          graph.cast(buildInverseRms(graph, input, axis, epsilon), node.getType("stash_type"))};
}

Outputs convertInstanceNormalization(Node &node) {
  Dim channels = getShape(node.getFloatInput(0, 2))[1];
  if (channels == 0)
    return node.getInput(0);
  requireSameElementType(node.getInputs());
  return buildGroupNorm(node, node.getInput(0), channels, channels);
}

Outputs convertGroupNormalization(Node &node) {
  Dim channels = getShape(node.getFloatInput(0, 2))[1];
  int64_t groups = readGroupCount(node, "num_groups", channels);
  requireSameElementType(node.getInputs());
  return buildGroupNorm(node, node.getInput(0), groups, node.getVersion() < 21 ? groups : channels);
}

/// The function body in ONNX's schema computes the variance as E[x^2] - E[x]^2, which cancels for
/// data far from zero. This converter subtracts the mean first.
Outputs convertMeanVarianceNormalization(Node &node) {
  constexpr double epsilon = 1e-9;
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0), x = graph.cast(input, widenHalf(getElementType(input)));
  // Before opset 9, the op is ONNX Runtime's, which takes images and has other attributes.
  bool isEarly = node.getVersion() < 9;
  SmallVector<int64_t> axes = !isEarly                          ? node.getInts("axes")
                              : node.getFlag("across_channels") ? SmallVector<int64_t>{0, 1, 2, 3}
                                                                : SmallVector<int64_t>{0, 2, 3};
  axes = axes.empty() ? llvm::to_vector_of<int64_t>(llvm::seq(getRank(x)))
                      : normalizeAxes(axes, getRank(x));
  auto [mean, variance] = graph.moments(x, axes);
  Value result = graph.sub(x, mean);
  if (!isEarly || node.getInt("normalize_variance"))
    result = graph.div(result, graph.add(graph.unary(UnaryKind::Sqrt, variance), epsilon));
  return graph.castBack(result, getElementType(input));
}

Outputs convertLRN(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 2), x = graph.cast(input, widenHalf(getElementType(input)));
  int64_t size = node.getInt("size");
  if (size < 1 || size > INT16_MAX)
    refuse(DiagnosticCode::UnsupportedAttribute, "'size' must be in [1, {0}], but is {1}",
           INT16_MAX, size);
  Value padded = graph.padAxis(x, 1, (size - 1) / 2, size / 2), sum;
  for (int64_t tap : llvm::seq(size)) {
    Value square = graph.square(graph.narrow(padded, 1, tap, getShape(x)[1]));
    sum = sum ? graph.add(sum, square) : square;
  }
  Value base =
      graph.add(graph.mul(sum, node.getFloat("alpha") / double(size)), node.getFloat("bias"));
  // The default exponent of 0.75 takes only two square roots, which are many times faster than
  // `pow`.
  Value root = graph.unary(UnaryKind::Sqrt, base);
  Value divisor = node.getFloat("beta") == 0.75
                      ? graph.mul(root, graph.unary(UnaryKind::Sqrt, root))
                      : graph.pow(base, node.getFloat("beta"));
  return graph.castBack(graph.div(x, divisor), getElementType(input));
}

} // namespace

Value buildInverseDeviation(GraphBuilder &graph, Value variance, double epsilon) {
  return graph.reciprocal(graph.unary(UnaryKind::Sqrt, graph.add(variance, epsilon)));
}

Value buildInverseRms(GraphBuilder &graph, Value x, int64_t axis, double epsilon) {
  Value meanSquare =
      graph.reduce(ReduceKind::Mean, graph.square(x), llvm::to_vector(llvm::seq(axis, getRank(x))));
  return buildInverseDeviation(graph, meanSquare, epsilon);
}

int64_t readGroupCount(Node &node, StringRef name, const Dim &channels) {
  int64_t groups = node.getInt(name);
  if (groups < 1 || channels == 0 || mod(channels, groups) != 0)
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' must divide the {1} channels, but is {2}",
           name, channels.str(), groups);
  return groups;
}

Value buildGroupNorm(Node &node, Value input, const Dim &groups, const Dim &parts) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(input);
  Dim perImage = product(ArrayRef(shape).drop_front());
  Value rows = graph.reshape(input, {shape[0], groups, floorDiv(perImage, groups)});
  Value result = graph.create<LayerNormOp>(rows, APFloat(node.getFloat("epsilon")));
  // Parameters for each channel apply in the input's own shape, so a transpose can sink past them.
  Shape byPart = parts == shape[1] ? shape : Shape{shape[0], parts, floorDiv(perImage, parts)};
  Shape column(byPart.size() - 1, 1);
  column[0] = parts;
  result = graph.reshape(result, byPart);
  for (auto [position, kind] : {std::pair(1, BinaryKind::Mul), std::pair(2, BinaryKind::Add)}) {
    Value vector = node.requireShape(node.getFloatInput(position), parts,
                                     "each parameter must match the input's channels");
    result = graph.binary(kind, result,
                          graph.reshape(graph.cast(vector, getElementType(input)), column));
  }
  return graph.reshape(result, shape);
}

void registerNormalizationOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"GroupNormalization", convertGroupNormalization},
      {"InstanceNormalization", convertInstanceNormalization},
      {"LayerNormalization", convertLayerNormalization},
      {"LRN", convertLRN},
      {"MeanVarianceNormalization", convertMeanVarianceNormalization},
      {"RMSNormalization", convertRMSNormalization},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
