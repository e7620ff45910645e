// Conversions between element types.

#include "lib/Onnx/Ops/Casts.h"
#include "dropforge/IR/Ops/Layout.h"
#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// A `df.cast` gives the nearest power of two, which may be on the wrong side.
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

Value buildCast(Node &node, Type type) {
  GraphBuilder &graph = node.graph;
  Value x = node.getInput(0);
  if (!isNarrow(type) || getElementType(x) == type)
    return graph.cast(x, type);
  if (!isFloat(type))
    return graph.cast(graph.toIndices(x), type);
  x = graph.cast(x, graph.builder.getF32Type());
  if (!node.has("saturate") || node.getInt("saturate"))
    x = saturate(graph, x, type);
  return graph.cast(isa<Float8E8M0FNUType>(type) ? roundToPower(node, x, type) : x, type);
}

Outputs convertCast(Node &node) {
  if (node.getVersion() >= 6)
    return buildCast(node, node.getType("to"));
  onnx::TensorProto::DataType number = {};
  if (!onnx::TensorProto::DataType_Parse(node.getString("to"), &number))
    refuse("'to' must name an element type, but is {0}", quote(node.getString("to")));
  return buildCast(node, convertElementType(node.graph.builder.getContext(), number));
}

Outputs convertCastLike(Node &node) { return buildCast(node, getElementType(node.getInput(1))); }

Outputs convertBitCast(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  Type type = node.getType("to"), byte = graph.builder.getIntegerType(8, /*isSigned=*/false);
  if (getElementBytes(input.getType()) != getElementBytes(type))
    refuse("{0} and {1} differ in width", getElementName(input.getType()), getElementName(type));
  // To ONNX a boolean is a byte.
  if (isBool(input.getType()))
    input = graph.cast(input, byte);
  return graph.cast(
      graph.create<BitcastOp>(getTensorType(getShape(input), isBool(type) ? byte : type), input),
      type);
}

} // namespace

void addCastConverters(ConverterTable &table) {
  table.insert({
      {"BitCast", convertBitCast},
      {"Cast", convertCast},
      {"CastLike", convertCastLike},
  });
}

} // namespace dropforge
