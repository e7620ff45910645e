// Converters for Dropout and the ops that draw random numbers.
//
// The generator is counter-based. What an op draws depends on the run's key, the op's site number,
// the iterations of the loops around it, and its ONNX seed, but not on the order of execution.

#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"

#include <bit>
#include <numbers>

namespace dropforge {
namespace {

/// Returns Dropout's ratio, which is an attribute or an input, as a float32 or float64 scalar.
Value readRatio(Node &node) {
  GraphBuilder &graph = node.graph;
  Type f32 = graph.builder.getF32Type();
  Value given = node.hasInput(1)
                    ? node.getInput(1)
                    : graph.scalar(node.hasAttribute("ratio") ? node.getFloat("ratio") : 0.5, f32);
  Value ratio = node.asScalar(given, "the ratio");
  if (!isFloat(ratio.getType()))
    refuse(DiagnosticCode::UnsupportedType, "the ratio must be a float, but is {0}",
           getElementName(ratio.getType()));
  Type type = getElementType(ratio).isF64() ? getElementType(ratio) : f32;
  std::optional<double> constant = matchSplat(ratio);
  if (constant && !(0 <= *constant && *constant < 1))
    refuse("the ratio must be in [0, 1), but is {0}", formatNumber(*constant));
  return constant ? graph.scalar(*constant, type) : graph.cast(ratio, type);
}

/// Implements a `training_mode` that is known only at run time, as a ratio that is 0 while `isOn`
/// is false. An invalid ratio is passed on either way, so that the run reports it.
Value switchRatio(GraphBuilder &graph, Value ratio, Value isOn) {
  Value zero = graph.splat(0, ratio);
  Value isValid = graph.binary(BinaryKind::And, graph.compare(Predicate::Le, zero, ratio),
                               graph.compare(Predicate::Lt, ratio, graph.splat(1, ratio)));
  Value switched = graph.select(isOn, ratio, zero);
  return matchSplat(ratio) ? switched : graph.select(isValid, switched, ratio);
}

Outputs convertDropout(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  ImportState &state = node.state;
  Value input = node.getInput(0), ratio = readRatio(node);
  if (!isFloat(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "the input must be a float, but is {0}",
           getElementName(input.getType()));

  // Before opset 7, dropout is on unless `is_test` is set. From 7 to 11 a file cannot turn it on.
  // From 12 on, the input `training_mode` does, and `isOn` is empty if that is not a constant.
  std::optional<double> isOn = node.getVersion() < 7 && node.getInt("is_test") == 0;
  if (node.hasInput(2)) {
    Value flag = node.asScalar(node.getInput(2), "training_mode");
    if (!isBool(flag.getType()))
      refuse(DiagnosticCode::UnsupportedType, "training_mode must be bool, but is {0}",
             getElementName(flag.getType()));
    isOn = matchSplat(flag);
    if (!isOn && state.fileDecidesDropout() && matchSplat(ratio) != 0)
      ratio = switchRatio(graph, ratio, flag);
  }

  auto dropout = DropoutOp::create(graph.builder, graph.location, input, ratio, state.getKey(),
                                   node.takeRandomSite(), state.getIterationsAttr(),
                                   node.hasAttribute("seed") ? node.getInt("seed") : 0,
                                   state.getDropoutMode(isOn != 0));
  if (isOn)
    state.noteIfLeftOn(dropout);
  // Before opset 10 the mask has the input's type.
  Value mask = dropout.getMask();
  return {dropout.getOutput(),
          node.getVersion() < 10 ? graph.cast(mask, getElementType(input)) : mask};
}

/// Draws numbers from [0, 1) at a new site.
Value drawUniform(Node &node, ArrayRef<Dim> shape, Type type) {
  if (!isFloat(type))
    refuse(DiagnosticCode::UnsupportedType, "random numbers must be floats, but are {0}",
           getElementName(type));
  checkShape(shape, type);
  uint64_t seed =
      node.hasAttribute("seed") ? std::bit_cast<uint32_t>(float(node.getFloat("seed"))) : 0;
  return node.graph.create<RandomOp>(getTensorType(shape, type), node.state.getKey(),
                                     node.takeRandomSite(), node.state.getIterationsAttr(), seed);
}

/// The result's type is the `dtype` attribute's, or else the input's.
Type getResultType(Node &node) {
  if (node.hasAttribute("dtype") || !node.hasInput(0))
    return node.getType("dtype");
  return getElementType(node.getInput(0));
}

/// The result's shape is the input's for the "Like" ops, and otherwise the `shape` attribute.
Shape getResultShape(Node &node) {
  return node.hasInput(0) ? getShape(node.getInput(0))
                          : llvm::to_vector_of<Dim, 4>(node.getInts("shape"));
}

Value scaleAndShift(GraphBuilder &graph, Value value, double scale, double offset) {
  Value scaled = graph.mul(value, graph.splat(scale, value));
  return offset == 0 ? scaled : graph.add(scaled, graph.splat(offset, value));
}

Outputs convertRandomUniform(Node &node) {
  double low = node.getFloat("low"), high = node.getFloat("high");
  return scaleAndShift(node.graph, drawUniform(node, getResultShape(node), getResultType(node)),
                       high - low, low);
}

/// Makes each normal number from two uniform ones, by the Box-Muller transform.
Outputs convertRandomNormal(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape shape = getResultShape(node), pairs = shape;
  pairs.insert(pairs.begin(), 2);
  Value draws = drawUniform(node, pairs, widenHalf(getResultType(node)));
  auto take = [&](int64_t which) { return graph.reshape(graph.narrow(draws, 0, which, 1), shape); };
  Value logarithm = graph.unary(UnaryKind::Log, scaleAndShift(graph, take(0), -1, 1));
  Value radius = graph.unary(UnaryKind::Sqrt, scaleAndShift(graph, logarithm, -2, 0));
  Value normal = graph.mul(
      radius, graph.unary(UnaryKind::Cos, scaleAndShift(graph, take(1), 2 * std::numbers::pi, 0)));
  return graph.cast(scaleAndShift(graph, normal, node.getFloat("scale"), node.getFloat("mean")),
                    getResultType(node));
}

Outputs convertBernoulli(Node &node) {
  GraphBuilder &graph = node.graph;
  Type type = widenHalf(getElementType(node.getInput(0)));
  Value draws = drawUniform(node, getResultShape(node), type);
  return graph.cast(graph.compare(Predicate::Lt, draws, graph.cast(node.getInput(0), type)),
                    getResultType(node));
}

/// Samples by the Gumbel-max trick: after Gumbel noise is added to the logits, the index of the
/// largest is distributed as their softmax.
Outputs convertMultinomial(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(node.getInput(0));
  if (shape.size() != 2)
    refuse("the input must be a matrix, but has shape {0}", toString(shape));
  node.facts.requireLessOrEqual(1, shape[1], "there must be a class to draw");
  Type type = widenHalf(getElementType(node.getInput(0)));
  Value logits = graph.reshape(graph.cast(node.getInput(0), type), {shape[0], 1, shape[1]});
  shape.insert(shape.begin() + 1, node.getInt("sample_size"));

  Value draws = drawUniform(node, shape, type);
  Value exponential = graph.unary(UnaryKind::Neg, graph.unary(UnaryKind::Log, draws));
  Value scores =
      graph.sub(graph.broadcast(logits, shape), graph.unary(UnaryKind::Log, exponential));
  Value best = graph.broadcast(graph.reduce(ReduceKind::Max, scores, 2), shape),
        classes = graph.iota(shape, 2);
  Value winners =
      graph.select(graph.compare(Predicate::Eq, scores, best), classes, graph.splat(0, classes));
  Type resultType = node.getType("dtype");
  return graph.cast(graph.reshape(graph.reduce(ReduceKind::Max, winners, 2), {shape[0], shape[1]}),
                    resultType);
}

} // namespace

void registerRandomOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Bernoulli", convertBernoulli, /*isRandom=*/true},
      {"Dropout", convertDropout, /*isRandom=*/true},
      {"Multinomial", convertMultinomial, /*isRandom=*/true},
      {"RandomNormal", convertRandomNormal, /*isRandom=*/true},
      {"RandomNormalLike", convertRandomNormal, /*isRandom=*/true},
      {"RandomUniform", convertRandomUniform, /*isRandom=*/true},
      {"RandomUniformLike", convertRandomUniform, /*isRandom=*/true},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
