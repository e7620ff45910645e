#include "lib/Onnx/Ops/Quantized/Parameters.h"

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Casts.h"

namespace dropforge {

static Value readParameter(Node &node, size_t position, const Granularity &granularity) {
  GraphBuilder &graph = node.graph;
  Value parameter = node.getInput(position);
  if (getElementCount(parameter) == 1 || !granularity.axis)
    return node.getScalarInput(position);
  std::string name = quote(node.getInputName(position));
  Shape shape = granularity.shape, own = getShape(parameter);
  int64_t axis = normalizeAxis(*granularity.axis, int64_t(shape.size()));
  if (granularity.block > 0) {
    shape[axis] = ceilDiv(shape[axis], granularity.block);
    return node.requireShape(
        parameter, shape,
        formatv("{0} must match the quantised axis in blocks, whose 'block_size' is {1}", name,
                granularity.block));
  }
  std::string rule = name + " must match the quantised axis";
  if (own.size() == 1 || own.size() > shape.size()) {
    Shape line(shape.size(), 1);
    line[axis] = shape[axis];
    // A symbolic length may turn out to be 1, which means one value for the whole tensor.
    if (own.size() == 1 && !own[0].isStatic())
      parameter = node.broadcastTo(parameter, shape[axis]);
    return graph.reshape(node.requireShape(parameter, shape[axis], rule), line);
  }
  own.insert(own.begin(), shape.size() - own.size(), 1);
  for (auto [size, given] : llvm::zip(shape, own))
    if (given == 1)
      size = 1;
  return node.requireShape(graph.reshape(parameter, own), shape, rule);
}

void checkScale(Node &node, size_t position) {
  // In the microscaling formats, whose scales are narrow, NaN is how a block of NaNs is stored.
  Value scale = node.getFloatInput(position);
  std::optional<HostTensor> constant =
      isNarrow(scale.getType()) ? std::nullopt : matchConstant(scale);
  if (constant &&
      llvm::any_of(constant->compact().toFloats(), [](double x) { return std::isnan(x); }))
    refuse("the scale {0} must be a number, but holds NaN", quote(node.getInputName(position)));
}

Value readScale(Node &node, size_t position, const Granularity &granularity) {
  checkScale(node, position);
  Value scale = readParameter(node, position, granularity);
  // A scale of float8e8m0 has no arithmetic.
  return isNarrow(scale.getType()) ? node.graph.cast(scale, node.graph.builder.getF32Type())
                                   : scale;
}

Value readZeroPoint(Node &node, size_t position, Type type, const Granularity &granularity) {
  if (!node.hasInput(position))
    return node.graph.scalar(0, type);
  requireElementType(node, position, type);
  return readParameter(node, position, granularity);
}

Quantization readQuantization(Node &node, size_t position, Type type,
                              const Granularity &granularity) {
  Quantization quantization = {readScale(node, position, granularity),
                               readZeroPoint(node, position + 1, type, granularity)};
  if (granularity.block > 0 && !quantization.isPerTensor()) {
    quantization.block = granularity.block;
    quantization.axis = normalizeAxis(*granularity.axis, int64_t(granularity.shape.size()));
  }
  return quantization;
}

Value readBytes(Node &node, size_t position, int64_t rank) {
  Value input = node.getInputOfRank(position, rank);
  if (!isByteInteger(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "{0} must hold integers of 8 bits, but is {1}",
           quote(node.getInputName(position)), getElementName(input.getType()));
  return input;
}

Value readWideFloats(Node &node, size_t position, int64_t rank) {
  Value input = node.getFloatInput(position, rank);
  if (isNarrow(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "{0} cannot be {1} for this op; cast it first",
           quote(node.getInputName(position)), getElementName(input.getType()));
  return input;
}

void requireElementType(Node &node, size_t position, Type expected) {
  if (Type found = getElementType(node.getInput(position)); found != expected)
    refuse(DiagnosticCode::UnsupportedType, "{0} must be {1}, but is {2}",
           quote(node.getInputName(position)), getElementName(expected), getElementName(found));
}

Value quantizeToAnyType(GraphBuilder &graph, Value x, const Quantization &quantization,
                        bool saturates) {
  Type precision = getElementType(x), type = getElementType(quantization.zero);
  Quantization same = quantization;
  same.scale = graph.cast(quantization.scale, precision);
  if (!isFloat(type))
    return quantize(graph, x, same);
  Type f32 = graph.builder.getF32Type();
  auto spread = [&](Value parameter) {
    return spreadParameter(graph, parameter, same, getShape(x));
  };
  Value shifted =
      graph.add(divideInOwnType(graph, x, spread(same.scale)), spread(graph.cast(same.zero, f32)));
  return graph.cast(saturates ? saturate(graph, shifted, type) : shifted, type);
}

std::pair<Value, Quantization> quantizeDynamically(GraphBuilder &graph, Value x) {
  x = graph.cast(x, graph.builder.getF32Type());
  Quantization fitted = fitRange(graph, x, llvm::to_vector(llvm::seq(getRank(x))),
                                 graph.builder.getIntegerType(8, /*isSigned=*/false));
  Quantization scalars = {graph.reshape(fitted.scale, {}), graph.reshape(fitted.zero, {})};
  return {quantize(graph, x, scalars), scalars};
}

Value multiplyQuantized(GraphBuilder &graph, Value lhs, const Quantization &ofLhs, Value rhs,
                        const Quantization &ofRhs) {
  Value sums = multiplyCodes(graph, {lhs, ofLhs.zero}, {rhs, ofRhs.zero});
  Value scale = graph.mul(ofRhs.scale, ofLhs.scale);
  return graph.mul(graph.cast(sums, getElementType(scale)), scale);
}

} // namespace dropforge
