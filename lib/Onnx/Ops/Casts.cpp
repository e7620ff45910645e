// Converters for Cast, CastLike and BitCast.

#include "lib/Onnx/Ops/Casts.h"

#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Quantization.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Rounds `x` to a power of two, as `round_mode` asks for a cast to float8e8m0. `df.cast` always
/// takes the nearest power, so for "up" and "down" that is doubled or halved where it lies on the
/// wrong side of `x`.
Value roundToPower(Node &node, Value x, Type type) {
  GraphBuilder &graph = node.graph;
  std::string mode = node.getChoice("round_mode", {"up", "down", "nearest"});
  if (mode == "nearest")
    return x;
  Value nearest = graph.cast(graph.cast(x, type), getElementType(x));
  return mode == "up" ? graph.select(graph.compare(Predicate::Lt, nearest, x),
                                     graph.mul(nearest, 2), nearest)
                      : graph.select(graph.compare(Predicate::Lt, x, nearest),
                                     graph.mul(nearest, 0.5), nearest);
}

/// Casts the node's first input to `type`. A cast to a narrow type (an 8-bit float, or a type of
/// under 8 bits) goes through int64 or float32.
Value buildCast(Node &node, Type type) {
  GraphBuilder &graph = node.graph;
  Value x = node.getInput(0);
  // A file may store its weights in half precision only to be smaller. Constant folding would widen
  // a cast of them, but leaves a dequantisation to the op that reads it.
  constexpr int64_t fewestWeights = 1 << 12;
  if (isHalf(x.getType()) && type.isF32() && x.getDefiningOp<ConstantOp>() && getRank(x) >= 2 &&
      !isKnownLess(getElementCount(x), fewestWeights))
    return dequantize(graph, x, {graph.scalar(1, type), graph.scalar(0, getElementType(x))}, type);
  if (!isNarrow(type) || getElementType(x) == type)
    return graph.cast(x, type);
  if (!isFloat(type))
    return graph.cast(graph.toIndices(x), type);
  x = graph.cast(x, graph.builder.getF32Type());
  if (!node.hasAttribute("saturate") || node.getInt("saturate"))
    x = saturate(graph, x, type);
  return graph.cast(isa<mlir::Float8E8M0FNUType>(type) ? roundToPower(node, x, type) : x, type);
}

Outputs convertCast(Node &node) {
  if (node.getVersion() >= 6)
    return buildCast(node, node.getType("to"));
  onnx::TensorProto::DataType number = {};
  if (!onnx::TensorProto::DataType_Parse(node.getString("to"), &number))
    refuse(DiagnosticCode::UnsupportedAttribute, "'to' must name an element type, but is {0}",
           quote(node.getString("to")));
  return buildCast(node, convertElementType(node.graph.builder.getContext(), number));
}

Outputs convertCastLike(Node &node) { return buildCast(node, getElementType(node.getInput(1))); }

Outputs convertBitCast(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  Type type = node.getType("to"), byte = graph.builder.getIntegerType(8, /*isSigned=*/false);
  if (getElementBytes(input.getType()) != getElementBytes(type))
    refuse("{0} and {1} differ in width", getElementName(input.getType()), getElementName(type));
  // ONNX stores a boolean as a byte, while the dialect's is `i1`, so it goes through uint8.
  if (isBool(input.getType()))
    input = graph.cast(input, byte);
  return graph.cast(
      graph.create<BitcastOp>(getTensorType(getShape(input), isBool(type) ? byte : type), input),
      type);
}

} // namespace

void registerCastOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"BitCast", convertBitCast},
      {"Cast", convertCast},
      {"CastLike", convertCastLike},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
