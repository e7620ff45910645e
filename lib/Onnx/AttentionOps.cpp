// Attention, as the products and the softmax that exporters also write.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// Gives `[batch, heads, length, size]`.
Value readHeads(Node &node, size_t position, StringRef attribute) {
  Value input = node.getFloatInput(position, 3);
  Shape shape = getShape(input);
  if (shape.size() == 4)
    return input;
  int64_t heads = node.getInt(attribute);
  if (shape.size() != 3 || heads < 1 || mod(shape[2], heads) != 0)
    refuse("{0}, of shape {1}, cannot be split into {2} heads", quote(node.getInputName(position)),
           toString(shape), heads);
  return node.graph.moveAxis(
      node.graph.reshape(input, {shape[0], shape[1], heads, floorDiv(shape[2], heads)}), 2, 1);
}

/// Keys or values, after those of earlier steps.
Value readWithPast(Node &node, size_t position, size_t pastPosition) {
  Value present = readHeads(node, position, "kv_num_heads");
  if (!node.hasInput(pastPosition))
    return present;
  Value past = node.getFloatInput(pastPosition, 4);
  requireSameElementType({past, present});
  Shape shape = getShape(present);
  shape[2] = getShape(past)[2];
  return node.graph.concat({node.conform(past, shape, "the past must match the present"), present},
                           2);
}

/// Gives each group of query heads its copy of one head, in a tensor of `shape`.
Value repeatHeads(Node &node, Value input, ArrayRef<Dim> shape) {
  Dim heads = getShape(input)[1];
  if (heads == 0 || floorDiv(shape[1], heads) * heads != shape[1])
    refuse("the {0} query heads must be a multiple of the {1} others", shape[1].str(), heads.str());
  input = node.conform(input, {shape[0], heads, shape[2], shape[3]},
                       "the queries, keys and values must match");
  Shape grouped = {shape[0], heads, floorDiv(shape[1], heads), shape[2], shape[3]};
  return node.graph.reshape(node.graph.broadcast(node.graph.unsqueeze(input, 2), grouped), shape);
}

Value applyMasks(Node &node, Value scores) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(scores);
  auto allow = [&](Value isAllowed) {
    scores = graph.select(isAllowed, scores, graph.splat(-HUGE_VAL, scores));
  };
  if (node.hasInput(3)) {
    Value mask = node.expand(node.getInput(3), shape);
    if (isBool(mask.getType()))
      allow(mask);
    else
      scores = graph.add(scores, graph.cast(mask, getElementType(scores)));
  }
  if (node.getInt("is_causal")) {
    Dim past = node.hasInput(4) ? getShape(node.getInput(4))[2] : 0;
    Value newest = graph.add(graph.iota(shape, 2), graph.size(past, graph.builder.getI64Type()));
    allow(graph.compare(Predicate::Le, graph.iota(shape, 3), newest));
  }
  return scores;
}

Outputs convertAttention(Node &node) {
  GraphBuilder &graph = node.graph;
  if (node.hasInput(6))
    refuse("'nonpad_kv_seqlen' is not supported");
  Value queries = readHeads(node, 0, "q_num_heads");
  Value keys = readWithPast(node, 1, 4), values = readWithPast(node, 2, 5);
  Type type = getElementType(queries), wide = widenHalf(type);
  Shape shape = getShape(queries);
  auto spread = [&](Value input, const Dim &size) {
    return graph.cast(repeatHeads(node, input, {shape[0], shape[1], getShape(keys)[2], size}),
                      wide);
  };

  Value products =
      graph.matmul(graph.cast(queries, wide), graph.transposeMatrix(spread(keys, shape[3])));
  Value scale = node.has("scale")
                    ? graph.scalar(node.getFloat("scale"), wide)
                    : graph.reciprocal(graph.unary(UnaryKind::Sqrt, graph.size(shape[3], wide)));
  Value scaled = graph.mul(products, scale), capped = scaled;
  if (double cap = node.getFloat("softcap"); cap != 0)
    capped = graph.mul(graph.unary(UnaryKind::Tanh, graph.mul(scaled, 1 / cap)), cap);
  Value masked = applyMasks(node, capped), weights = graph.create<SoftmaxOp>(masked);
  Value result = graph.cast(graph.matmul(weights, spread(values, getShape(values)[3])), type);
  if (getRank(node.getInput(0)) == 3)
    result = graph.flattenFrom(graph.moveAxis(result, 1, 2), 2);
  if (node.hasOutput(3))
    refuse("the output 'qk_matmul_output' is not supported");
  return {result, keys, values};
}

} // namespace

void addAttentionConverters(ConverterTable &table) {
  table.insert({
      {"Attention", convertAttention},
  });
}

} // namespace dropforge
