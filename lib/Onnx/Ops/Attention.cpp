// Converters for Attention and RotaryEmbedding. Both expand to the matmuls, softmax and elementwise
// ops that an exporter would write for an older opset.

#include "dropforge/IR/Ops/Softmax.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Returns the input at `position` as `[batch, heads, length, headSize]`. An input of the form
/// `[batch, length, heads * headSize]` is split into as many heads as `attribute` says.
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

/// Returns the keys or values at `position`, appended to the KV cache at `pastPosition` if the node
/// has one.
Value readWithPast(Node &node, size_t position, size_t pastPosition) {
  Value present = readHeads(node, position, "kv_num_heads");
  if (!node.hasInput(pastPosition))
    return present;
  Value past = node.getFloatInput(pastPosition, 4);
  requireSameElementType({past, present});
  Shape shape = getShape(present);
  shape[2] = getShape(past)[2];
  return node.graph.concat(
      {node.requireShape(past, shape, "the past must match the present"), present}, 2);
}

/// For grouped-query attention: repeats each key or value head once for each query head that shares
/// it, which gives a tensor of `shape`.
Value repeatHeads(Node &node, Value input, ArrayRef<Dim> shape) {
  Dim heads = getShape(input)[1];
  if (heads == 0 || floorDiv(shape[1], heads) * heads != shape[1])
    refuse("the {0} query heads must be a multiple of the {1} others", shape[1].str(), heads.str());
  input = node.requireShape(input, {shape[0], heads, shape[2], shape[3]},
                            "the queries, keys and values must match");
  Shape grouped = {shape[0], heads, floorDiv(shape[1], heads), shape[2], shape[3]};
  return node.graph.reshape(node.graph.broadcast(node.graph.unsqueeze(input, 2), grouped), shape);
}

/// Applies `attn_mask`, `nonpad_kv_seqlen` and `is_causal` to `scores`, which are `[batch, heads,
/// queries, keys]`. A key that a query must not see gets minus infinity.
Value applyMasks(Node &node, Value scores) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(scores);
  auto allow = [&](Value isAllowed) {
    scores = graph.select(isAllowed, scores, graph.splat(-HUGE_VAL, scores));
  };
  if (node.hasInput(3)) {
    Value mask = node.getInputOfRank(3, 1);
    // From opset 24 on, the mask may be shorter than the keys. The keys past its end are masked.
    if (Dim covered = getShape(mask).back();
        covered != 1 && covered != shape[3] && node.getVersion() >= 24) {
      node.facts.requireLessOrEqual(covered, shape[3], "the mask must not be longer than the keys");
      mask = graph.padAxis(mask, getRank(mask) - 1, 0, shape[3] - covered);
      allow(graph.isIndex(graph.iota(shape, 3), covered));
    }
    mask = node.broadcastTo(mask, shape);
    if (isBool(mask.getType()))
      allow(mask);
    else
      scores = graph.add(scores, graph.cast(mask, getElementType(scores)));
  }
  if (node.hasInput(6)) {
    Value lengths =
        node.requireShape(node.getIndexInput(6), shape[0], "each example must have one length");
    allow(graph.compare(Predicate::Lt, graph.iota(shape, 3),
                        graph.reshape(lengths, {shape[0], 1, 1, 1})));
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
  Value queries = readHeads(node, 0, "q_num_heads");
  Value keys = readWithPast(node, 1, 4), values = readWithPast(node, 2, 5);
  Type type = getElementType(queries), wide = widenHalf(type);
  Shape shape = getShape(queries);
  auto forEachQueryHead = [&](Value input, const Dim &size) {
    return graph.cast(repeatHeads(node, input, {shape[0], shape[1], getShape(keys)[2], size}),
                      wide);
  };

  Value scores = graph.matmul(graph.cast(queries, wide),
                              graph.transposeMatrix(forEachQueryHead(keys, shape[3])));
  Value scale = node.hasAttribute("scale")
                    ? graph.scalar(node.getFloat("scale"), wide)
                    : graph.reciprocal(graph.unary(UnaryKind::Sqrt, graph.size(shape[3], wide)));
  Value scaled = graph.mul(scores, scale), capped = scaled;
  if (double cap = node.getFloat("softcap"); cap != 0)
    capped = graph.mul(graph.unary(UnaryKind::Tanh, graph.mul(scaled, 1 / cap)), cap);
  Value masked = applyMasks(node, capped), weights = graph.create<SoftmaxOp>(masked);
  Value result =
      graph.cast(graph.matmul(weights, forEachQueryHead(values, getShape(values)[3])), type);
  if (getRank(node.getInput(0)) == 3)
    result = graph.flattenFrom(graph.moveAxis(result, 1, 2), 2);
  // The optional fourth output is the score matrix at one of these stages.
  std::array stages = {scaled, applyMasks(node, scaled), masked, weights};
  size_t stage = node.getInt("qk_matmul_output_mode");
  if (stage >= stages.size())
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'qk_matmul_output_mode' must be in [0, 3], but is {0}", int64_t(stage));
  return {result, keys, values, graph.cast(stages[stage], type)};
}

Outputs convertRotaryEmbedding(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = readHeads(node, 0, "num_heads");
  Shape shape = getShape(input);
  Dim rotated =
      node.getInt("rotary_embedding_dim") ? node.getInt("rotary_embedding_dim") : shape[3];
  Dim half = floorDiv(rotated, 2);
  node.facts.requireEqual(2 * half, rotated, "the rotated size must be even");
  node.facts.requireLessOrEqual(0, rotated, "the rotated size must not be negative");
  node.facts.requireLessOrEqual(rotated, shape[3], "the rotated size must fit in a head");
  auto readTable = [&](size_t position) {
    Value table = node.getFloatInput(position, 2);
    requireSameElementType({input, table});
    if (node.hasInput(3))
      table = graph.gather(table, node.getIndexInput(3), 0);
    node.facts.requireLessOrEqual(half, getShape(table).back(), "each pair must have an angle");
    table = graph.narrow(table, getRank(table) - 1, 0, half);
    return graph.unsqueeze(node.broadcastTo(table, {shape[0], shape[2], half}), 1);
  };
  Value cosines = readTable(1), sines = readTable(2);

  // The rotated elements form pairs (x, y), which are neighbours if `interleaved` is set, and
  // otherwise half the rotated size apart. The reshape puts x and y along `axis`.
  int64_t axis = node.getInt("interleaved") ? 4 : 3;
  Shape paired = {shape[0], shape[1], shape[2], half};
  paired.insert(paired.begin() + axis, 2);
  Value pairs = graph.reshape(graph.narrow(input, 3, 0, rotated), paired);
  Value x = graph.pick(pairs, axis, 0), y = graph.pick(pairs, axis, 1);
  Value first = graph.sub(graph.mul(x, cosines), graph.mul(y, sines));
  Value second = graph.add(graph.mul(x, sines), graph.mul(y, cosines));
  Value result = graph.flattenFrom(
      graph.concat({graph.unsqueeze(first, axis), graph.unsqueeze(second, axis)}, axis), 3);
  if (rotated != shape[3])
    result = graph.concat({result, graph.narrow(input, 3, 2 * half, shape[3] - 2 * half)}, 3);
  return getRank(node.getInput(0)) == 3 ? graph.flattenFrom(graph.moveAxis(result, 1, 2), 2)
                                        : result;
}

} // namespace

void registerAttentionOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Attention", convertAttention},
      {"RotaryEmbedding", convertRotaryEmbedding},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
