#include "lib/Onnx/Ops/Shared/AttentionBuilder.h"

#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {

Value splitHeads(Node &node, Value input, int64_t heads, StringRef what) {
  Shape shape = getShape(input);
  if (shape.size() != 3 || heads < 1 || mod(shape[2], heads) != 0)
    refuse("{0}, of shape {1}, cannot be split into {2} heads", what, toString(shape), heads);
  return node.graph.moveAxis(
      node.graph.reshape(input, {shape[0], shape[1], heads, floorDiv(shape[2], heads)}), 2, 1);
}

Value mergeHeads(GraphBuilder &graph, Value input) {
  return graph.flattenFrom(graph.moveAxis(input, 1, 2), 2);
}

Value matchPast(Node &node, Value past, Value present) {
  requireSameElementType({past, present});
  Shape shape = getShape(present);
  if (getRank(past) == 4)
    shape[2] = getShape(past)[2];
  return node.requireShape(past, shape, "the past must match the present");
}

Value appendToPast(Node &node, size_t pastPosition, Value present) {
  if (!node.hasInput(pastPosition))
    return present;
  return node.graph.concat({matchPast(node, node.getFloatInput(pastPosition, 4), present), present},
                           2);
}

Shape Attention::getScoresShape() const {
  Shape shape = getShape(queries);
  shape[3] = getShape(keys)[2];
  return shape;
}

/// For grouped-query attention: repeats each key or value head once for each query head that shares
/// it, which gives a tensor of `shape`.
static Value repeatHeads(Node &node, Value input, ArrayRef<Dim> shape) {
  Dim heads = getShape(input)[1];
  if (heads == 0 || floorDiv(shape[1], heads) * heads != shape[1])
    refuse("the {0} query heads must be a multiple of the {1} others", shape[1].str(), heads.str());
  input = node.requireShape(input, {shape[0], heads, shape[2], shape[3]},
                            "the queries, keys and values must match");
  Shape grouped = {shape[0], heads, floorDiv(shape[1], heads), shape[2], shape[3]};
  return node.graph.reshape(node.graph.broadcast(node.graph.unsqueeze(input, 2), grouped), shape);
}

/// Whether each query may see each key, by all but the biases. It is null if all may.
static Value findAllowedKeys(Node &node, const Attention &attention) {
  GraphBuilder &graph = node.graph;
  Shape shape = attention.getScoresShape();
  Value allowed;
  auto allow = [&](Value isAllowed) {
    allowed = allowed ? graph.both(allowed, isAllowed) : isAllowed;
  };
  auto forEachExample = [&](Value numbers) {
    return getRank(numbers) == 0 ? numbers : graph.reshape(numbers, {shape[0], 1, 1, 1});
  };
  for (Value mask : attention.masks)
    allow(node.broadcastTo(mask, shape));

  // `last` is the last key that each query sees. A query in the padding counts as the last real
  // one, so that its window is never empty, which would give NaN.
  Value keys = graph.iota(shape, 3), last;
  if (attention.causalOffset)
    last = graph.add(graph.iota(shape, 2), forEachExample(attention.causalOffset));
  if (attention.keyCounts) {
    Value lastReal = graph.broadcast(forEachExample(graph.add(attention.keyCounts, -1)), shape);
    last = last ? graph.min(last, lastReal) : lastReal;
  }
  if (last)
    allow(graph.compare(Predicate::Le, keys, last));
  if (attention.window)
    allow(graph.compare(Predicate::Lt, graph.sub(last, keys), double(attention.window)));
  return allowed;
}

static Value hideKeys(GraphBuilder &graph, Value allowed, Value scores) {
  return allowed ? graph.select(allowed, scores, graph.splat(-HUGE_VAL, scores)) : scores;
}

Value maskScores(Node &node, const Attention &attention, Value scores) {
  GraphBuilder &graph = node.graph;
  for (Value bias : attention.biases)
    scores = graph.add(
        scores, graph.cast(node.broadcastTo(bias, getShape(scores)), getElementType(scores)));
  return hideKeys(graph, findAllowedKeys(node, attention), scores);
}

/// Like `findAllowedKeys`, but a bias of its type's lowest number or less hides a key too.
static Value findVisibleKeys(Node &node, const Attention &attention) {
  GraphBuilder &graph = node.graph;
  Value visible = findAllowedKeys(node, attention);
  for (Value bias : attention.biases) {
    if (!isFloat(bias.getType()))
      continue;
    auto type = cast<FloatType>(getElementType(bias));
    double lowest =
        APFloat::getLargest(type.getFloatSemantics(), /*Negative=*/true).convertToDouble();
    Value isHidden =
        graph.compare(Predicate::Le, node.broadcastTo(bias, attention.getScoresShape()), lowest);
    Value own = graph.unary(UnaryKind::Not, isHidden);
    visible = visible ? graph.both(visible, own) : own;
  }
  return visible;
}

/// The softmax of each row of `scores` together with its head's sink, if there are `sinks`.
static Value buildWeights(GraphBuilder &graph, Value scores, Value sinks) {
  if (!sinks)
    return graph.create<SoftmaxOp>(scores);
  Shape shape = getShape(scores);
  Value column =
      graph.broadcast(graph.reshape(graph.cast(sinks, getElementType(scores)), {shape[1], 1, 1}),
                      {shape[0], shape[1], shape[2], 1});
  return graph.narrow(graph.create<SoftmaxOp>(graph.concat({scores, column}, 3)), 3, 0, shape[3]);
}

AttentionResults buildAttention(Node &node, const Attention &attention) {
  GraphBuilder &graph = node.graph;
  Type type = getElementType(attention.queries), wide = widenHalf(type);
  Shape shape = attention.getScoresShape();
  Dim headSize = getShape(attention.queries)[3];
  auto forEachQueryHead = [&](Value input, const Dim &size) {
    return graph.cast(repeatHeads(node, input, {shape[0], shape[1], shape[3], size}), wide);
  };

  Value queries = graph.cast(attention.queries, wide);
  Value scores =
      graph.matmul(queries, graph.transposeMatrix(forEachQueryHead(attention.keys, headSize)));
  Value scale = attention.scale
                    ? graph.scalar(*attention.scale, wide)
                    : graph.reciprocal(graph.unary(UnaryKind::Sqrt, graph.size(headSize, wide)));
  Value scaled = graph.mul(scores, scale), capped = scaled;
  if (double cap = attention.softcap; cap != 0)
    capped = graph.mul(graph.unary(UnaryKind::Tanh, graph.mul(scaled, 1 / cap)), cap);
  Value masked = maskScores(node, attention, capped);
  Value visible = attention.zeroesEmptyRows ? findVisibleKeys(node, attention) : nullptr;
  Value weights = buildWeights(graph, hideKeys(graph, visible, masked), attention.sinks);
  if (visible)
    weights = graph.keepWhere(visible, weights);
  Value values = forEachQueryHead(attention.values, getShape(attention.values)[3]);
  return {graph.cast(graph.matmul(weights, values), type), scaled, masked, weights};
}

Value buildRotation(Node &node, Value input, Value cosines, Value sines, const Dim &rotated,
                    bool isInterleaved) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(input);
  Dim half = floorDiv(rotated, 2);
  node.facts.requireEqual(2 * half, rotated, "the rotated size must be even");
  node.facts.requireLessOrEqual(0, rotated, "the rotated size must not be negative");
  node.facts.requireLessOrEqual(rotated, shape[3], "the rotated size must fit in a head");
  for (Value *table : {&cosines, &sines}) {
    requireSameElementType({input, *table});
    node.facts.requireLessOrEqual(half, getShape(*table).back(), "each pair must have an angle");
    Value used = graph.narrow(*table, getRank(*table) - 1, 0, half);
    *table = graph.unsqueeze(node.broadcastTo(used, {shape[0], shape[2], half}), 1);
  }

  // A pair (x, y) becomes (x, y) * (cos, cos) + (y, x) * (-sin, sin), which is one elementwise
  // kernel. The tables of pairs are the same in all layers, so a run computes them once.
  int64_t axis = isInterleaved ? 4 : 3;
  auto pairUp = [&](Value first, Value second) {
    Value pairs = graph.concat({graph.unsqueeze(first, axis), graph.unsqueeze(second, axis)}, axis);
    return isInterleaved ? graph.flattenFrom(pairs, 3) : pairs;
  };
  Value pairs = graph.narrow(input, 3, 0, 2 * half), swapped;
  if (isInterleaved) {
    // An axis of pairs would leave vectors of two lanes, so each element picks a neighbour instead.
    Value next = graph.narrow(graph.padAxis(pairs, 3, 0, 1), 3, 1, 2 * half);
    Value previous = graph.narrow(graph.padAxis(pairs, 3, 1, 0), 3, 0, 2 * half);
    Value isFirst = graph.flattenFrom(graph.compare(Predicate::Eq, graph.iota({half, 2}, 1), 0), 0);
    swapped = graph.select(graph.broadcast(isFirst, getShape(pairs)), next, previous);
  } else {
    pairs = graph.reshape(pairs, {shape[0], shape[1], shape[2], 2, half});
    swapped = graph.flip(pairs, axis);
  }
  Value straight = graph.mul(pairs, pairUp(cosines, cosines));
  Value result = graph.flattenFrom(
      graph.add(straight, graph.mul(swapped, pairUp(graph.neg(sines), sines))), 3);
  if (2 * half == shape[3])
    return result;
  return graph.concat({result, graph.narrow(input, 3, 2 * half, shape[3] - 2 * half)}, 3);
}

} // namespace dropforge
