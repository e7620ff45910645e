// Converters for the ops that make a tensor from attributes, scalars or another tensor's shape.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Converters.h"

#include <cmath>

namespace dropforge {
namespace {

Outputs convertConstant(Node &node) {
  GraphBuilder &graph = node.graph;
  Type i64 = graph.builder.getI64Type(), f32 = graph.builder.getF32Type();
  if (node.hasAttribute("value_int"))
    return graph.dims({node.getInt("value_int")}, {}, i64);
  if (node.hasAttribute("value_float"))
    return graph.scalar(node.getFloat("value_float"), f32);
  if (node.hasAttribute("value_ints")) {
    SmallVector<int64_t> values = node.getInts("value_ints");
    return graph.constant(HostTensor::ofIntegers(i64, int64_t(values.size()), values));
  }
  if (node.hasAttribute("value_floats")) {
    auto values = std::make_shared<SmallVector<float>>(node.getFloats("value_floats"));
    const char *bytes = reinterpret_cast<const char *>(values->data());
    return graph.constant(HostTensor(f32, int64_t(values->size()), bytes, values));
  }
  if (!node.hasAttribute("value"))
    refuse(DiagnosticCode::UnsupportedType, "only dense, numeric constants are supported");
  return graph.constant(node.getTensor("value"));
}

Outputs convertConstantOfShape(Node &node) {
  GraphBuilder &graph = node.graph;
  Value fill = node.hasAttribute("value") ? graph.constant(node.getTensor("value"))
                                          : graph.scalar(0, graph.builder.getF32Type());
  return graph.broadcast(node.asScalar(fill, "the value"), node.getSizesInput(0));
}

Outputs convertShape(Node &node) {
  Shape shape = getShape(node.getInput(0));
  auto rank = int64_t(shape.size());
  auto getBound = [&](StringRef name, int64_t absent) {
    int64_t bound = node.hasAttribute(name) ? node.getInt(name) : absent;
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  int64_t start = getBound("start", 0), count = std::max(start, getBound("end", rank)) - start;
  return node.graph.dims(ArrayRef(shape).slice(start, count), {count},
                         node.graph.builder.getI64Type());
}

Outputs convertSize(Node &node) {
  return node.graph.dims(getElementCount(node.getInput(0)), {}, node.graph.builder.getI64Type());
}

/// Returns the length of a Range of floats that are not all constants, as a data-dependent size. A
/// step of 0 gives an empty range.
Dim countRangeAtRunTime(Node &node, Value start, Value limit, Value delta) {
  GraphBuilder &graph = node.graph;
  Value distance = graph.sub(limit, start);
  Value count = graph.unary(UnaryKind::Ceil, graph.div(distance, delta));
  count = graph.keepWhere(graph.compare(Predicate::Ne, delta, 0), count);
  return node.bindSize(graph.create<CheckOp>(graph.toIndices(count),
                                             graph.compare(Predicate::Eq, count, count),
                                             "the range's length is not a number"));
}

/// Returns the length of the Range with the `scalars` start, limit and delta.
Dim countRange(Node &node, ArrayRef<Value> scalars) {
  std::optional<double> start = matchSplat(scalars[0]), limit = matchSplat(scalars[1]),
                        delta = matchSplat(scalars[2]);
  if (delta == 0)
    refuse("the step must not be 0");
  if (isFloat(scalars[0].getType())) {
    if (!start || !limit || !delta)
      return countRangeAtRunTime(node, scalars[0], scalars[1], scalars[2]);
    double count = (*limit - *start) / *delta;
    // The specification divides in the inputs' type, whose rounding can change the count.
    count = std::ceil(getElementType(scalars[0]).isF64() ? count : float(count));
    if (!(std::abs(count) < 1e15))
      refuse("a step of {0} gives too large a range", *delta);
    return std::max<int64_t>(int64_t(count), 0);
  }
  if (start && limit && std::abs(*limit - *start) >= 0x1p62)
    refuse("the distance from {0} to {1} is too large", formatNumber(*start), formatNumber(*limit));
  Dim distance = node.getDimInput(1) - node.getDimInput(0),
      step = node.hasInput(2) ? node.getDimInput(2) : 1;
  if (step == INT64_MIN)
    refuse("a step of {0} is too large", step.str());
  node.facts.requireUnequal(step, 0, "the step must not be 0");
  Dim sign = node.facts.max(node.facts.min(step, 1), -1);
  return node.facts.requireSize(ceilDiv(node.facts.max(distance * sign, 0), step * sign),
                                "the range must have a length");
}

Outputs convertRange(Node &node) {
  node.declareSettings(0);
  GraphBuilder &graph = node.graph;
  requireSameElementType(node.getInputs());
  auto scalars = llvm::map_to_vector(
      node.getInputs(), [&](Value input) { return node.asScalar(input, "each input"); });
  // ONNX Runtime's own Range may omit the step.
  if (scalars.size() == 2)
    scalars.push_back(graph.splat(1, scalars[0]));
  Value steps = graph.cast(graph.iota(countRange(node, scalars), 0), getElementType(scalars[0]));
  Value offsets = graph.mul(steps, scalars[2]);
  return matchSplat(scalars[0]) == 0 ? offsets : graph.add(offsets, scalars[0]);
}

} // namespace

void registerGeneratorOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Constant", convertConstant}, {"ConstantOfShape", convertConstantOfShape},
      {"Range", convertRange},       {"Shape", convertShape},
      {"Size", convertSize},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
