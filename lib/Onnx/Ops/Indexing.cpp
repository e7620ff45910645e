// Ops that cut, join, pad and look up.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"

namespace dropforge {
namespace {

Outputs convertConcat(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  bool hasAxis = node.has("axis") || node.getVersion() >= 4;
  return buildConcat(node, node.getInputs(), hasAxis ? node.getAxis(rank) : normalizeAxis(1, rank));
}

/// Counts a negative bound from the end, and clamps it to [lowest, highest].
Dim normalizeBound(ShapeFacts &facts, const Dim &bound, const Dim &size, const Dim &lowest,
                   const Dim &highest) {
  // Exporters write the extremes of 32 or 64 bits for an open end.
  if (!size.isStatic() && bound.isStatic()) {
    if (bound.getConstantTerm() >= INT32_MAX)
      return highest;
    if (bound.getConstantTerm() <= -INT32_MAX)
      return lowest;
    // `x[:1]` and `x[-1:]` must keep a static size of 1 to be squeezed or broadcast.
    if (bound == 1 || bound == -1)
      facts.requireLessOrEqual(1, size, "a sliced axis must not be empty");
  }
  if (hasDataDependentValue(bound)) {
    Dim near = facts.max(facts.min(bound, size), -1 - size);
    Dim isNegative = facts.min(facts.max(0 - near, 0), 1);
    Dim clamped = min(max(near + isNegative * size, lowest), highest);
    return lowest + facts.requireSize(clamped - lowest, "a bound must lie in its axis");
  }
  if (bound != 0 && facts.isLessOrEqual(bound, 0)) {
    facts.requireLessOrEqual(bound, -1, "a bound that counts from the end must be negative");
    return facts.max(bound + size, lowest);
  }
  facts.requireLessOrEqual(0, bound, "a bound that counts from the start must not be negative");
  return facts.min(bound, highest);
}

Outputs convertSlice(Node &node) {
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  Shape starts = node.getDims("starts", 1).value_or(Shape());
  Shape ends = node.getDims("ends", 2).value_or(Shape());
  auto axes = node.getStaticInts("axes", 3).value_or(
      llvm::to_vector(llvm::seq<int64_t>(int64_t(starts.size()))));
  auto steps = node.getStaticInts("steps", 4).value_or(SmallVector<int64_t>(starts.size(), 1));
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    refuse("starts, ends, axes and steps must have equal lengths, but have {0}, {1}, {2} and {3}",
           starts.size(), ends.size(), axes.size(), steps.size());

  Shape sizes = getShape(input), first(rank);
  SmallVector<int64_t> strides(rank, 1);
  for (auto [axis, start, end, step] : llvm::zip(normalizeAxes(axes, rank), starts, ends, steps)) {
    if (step == 0)
      refuse("a step must not be 0");
    int64_t sign = step < 0 ? -1 : 1;
    Dim size = sizes[axis], highest = step < 0 ? size - 1 : size;
    // `x[1:]` may be of an empty cache. In a loop it may not, so that a carried shape stays
    // provably the same.
    bool isTail = start == 1 && step > 0 && isKnownLessOrEqual(INT32_MAX, end) &&
                  !size.isStatic() && node.state.turns.empty();
    first[axis] =
        isTail ? start
               : normalizeBound(node.facts, start, size, node.facts.min(0, highest), highest);
    Dim last = normalizeBound(node.facts, end, size, step < 0 ? -1 : 0, highest);
    strides[axis] = std::clamp<int64_t>(step, -(int64_t(1) << 40), int64_t(1) << 40);
    sizes[axis] = ceilDiv(node.facts.max((last - first[axis]) * sign, 0), strides[axis] * sign);
  }
  return node.graph.slice(input, first, strides, sizes);
}

SmallVector<Value> buildSplit(Node &node, int64_t axis, Shape sizes) {
  Value input = node.getInput(0);
  Shape starts = {0};
  for (Dim &part : sizes) {
    part = node.facts.requireSize(part, "a part's size must not be negative");
    starts.push_back(starts.back() + part);
  }
  node.facts.requireEqual(starts.back(), getShape(input)[axis],
                          "the parts' sizes must add up to the axis");
  SmallVector<Value> parts;
  for (auto [start, part] : llvm::zip(starts, sizes))
    parts.push_back(node.graph.narrow(input, axis, start, part));
  return parts;
}

Outputs convertSplit(Node &node) {
  Value input = node.getInputOfRank(0, 1);
  int64_t axis = node.has("axis") ? node.getAxis(getRank(input)) : 0;
  auto count = int64_t(node.getOutputCount());
  Dim size = getShape(input)[axis];
  Shape sizes(count, ceilDiv(size, count));
  if (std::optional<Shape> given = node.getDims("split", 1))
    sizes = *given;
  else if (node.has("num_outputs"))
    sizes.back() = size - sizes.front() * (count - 1);
  if (int64_t parts = node.has("num_outputs") ? node.getInt("num_outputs") : int64_t(sizes.size());
      parts != count || int64_t(sizes.size()) != count)
    refuse("it splits into {0} parts, but has {1} outputs", parts, count);

  SmallVector<Value> parts = buildSplit(node, axis, sizes);
  return Outputs(parts.begin(), parts.end());
}

Outputs convertSplitToSequence(Node &node) {
  constexpr int64_t longestList = 1 << 14;
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input));
  auto finish = [&](Value parts, int64_t at) {
    // PyTorch writes `unbind` with a scalar split of 1, for which ONNX Runtime heeds `keepdims`.
    bool isByOnes =
        !node.hasInput(1) || (getRank(node.getInput(1)) == 0 && matchSplat(node.getInput(1)) == 1);
    return isByOnes && !node.getInt("keepdims") ? graph.squeeze(parts, at) : parts;
  };
  constexpr StringLiteral equalParts = "parts whose number depends on the run must be equal";
  Dim size = getShape(input)[axis];
  auto stackParts = [&](const Dim &count, const Dim &each) {
    Shape shape = getShape(input);
    shape[axis] = count * each;
    input = node.conform(input, shape, equalParts);
    shape[axis] = each;
    shape.insert(shape.begin() + axis, count);
    return OnnxValue::stack(finish(graph.moveAxis(graph.reshape(input, shape), axis, 0), axis + 1));
  };
  if (Dim count = node.hasInput(1) ? getElementCount(node.getInput(1)) : 0; !count.isStatic()) {
    Dim each = floorDiv(size, count);
    node.facts.requireLessOrEqual(
        node.findSize(graph.reduceAll(ReduceKind::Max, node.getIndexInput(1))), each, equalParts);
    return stackParts(count, each);
  }
  Shape sizes = node.hasInput(1) ? node.getSizesInput(1) : Shape{1};
  if (!node.hasInput(1) || getRank(node.getInput(1)) == 0) {
    Dim each = sizes[0];
    node.facts.requireLessOrEqual(1, each, "a part's size must be positive");
    std::optional<int64_t> count = ceilDiv(size, each).getStatic();
    if (!count || *count > longestList)
      return stackParts(floorDiv(size, each), each);
    sizes.assign(*count, each);
    if (*count > 0)
      sizes.back() = size - each * (*count - 1);
  }
  return OnnxValue::list(llvm::map_to_vector(buildSplit(node, axis, sizes),
                                             [&](Value part) { return finish(part, axis); }));
}

/// Pads one axis with elements of its own.
Value extendAxis(Node &node, Value input, int64_t axis, const Dim &low, const Dim &high) {
  GraphBuilder &graph = node.graph;
  std::string mode = node.getString("mode");
  Dim size = getShape(input)[axis];
  node.facts.requireLessOrEqual(1, size, "an empty axis cannot fill its padding");
  Value position = graph.iota(low + size + high, 0);
  position = graph.sub(position, graph.splatSize(low, position));
  if (mode == "edge") {
    position = graph.clampIndex(position, size);
  } else if (mode == "reflect") {
    Value last = graph.splatSize(size - 1, position);
    position = graph.remainder(graph.unary(UnaryKind::Abs, position),
                               graph.splatSize(max(2 * size - 2, 1), position));
    position = graph.sub(last, graph.unary(UnaryKind::Abs, graph.sub(last, position)));
  } else { // A negative index wraps by itself.
    position = graph.remainder(position, graph.splatSize(size, position));
  }
  return graph.gather(input, position, axis);
}

Outputs convertPad(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  std::string mode = node.getChoice("mode", {"constant", "edge", "reflect", "wrap"});
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  Shape pads = node.getDims(node.getVersion() < 2 ? "paddings" : "pads", 1).value_or(Shape()),
        low(rank), high(rank);
  auto axes = node.getStaticInts("axes", 3).value_or(llvm::to_vector(llvm::seq(rank)));
  if (pads.size() != 2 * axes.size())
    refuse("{0} axes need {1} pads, but there are {2}", axes.size(), 2 * axes.size(), pads.size());
  for (auto [position, axis] : llvm::enumerate(normalizeAxes(axes, rank))) {
    const Dim &before = pads[position], &after = pads[axes.size() + position];
    auto toSize = [&](const Dim &size) {
      return node.facts.requireSize(size, "negative padding must not exceed the axis");
    };
    low[axis] = toSize(node.facts.max(before, 0));
    high[axis] = toSize(node.facts.max(after, 0));
    // Negative padding crops.
    Dim start = toSize(low[axis] - before);
    input = graph.narrow(input, axis, start,
                         toSize(getShape(input)[axis] - start - (high[axis] - after)));
  }

  if (mode != "constant") {
    for (int64_t axis : llvm::seq(rank))
      if (low[axis] != 0 || high[axis] != 0)
        input = extendAxis(node, input, axis, low[axis], high[axis]);
    return input;
  }
  Value padded = graph.pad(input, low, high);
  Value fill = node.hasInput(2) ? node.asScalar(node.getInput(2), "the padding value")
                                : graph.scalar(node.has("value") ? node.getFloat("value") : 0,
                                               getElementType(input));
  requireSameElementType({input, fill});
  if (matchSplat(fill) == 0)
    return padded;
  Value inside = graph.broadcast(graph.scalar(1, graph.builder.getI1Type()), getShape(input));
  return graph.select(graph.pad(inside, low, high), padded,
                      graph.broadcast(fill, getShape(padded)));
}

Outputs convertTrilu(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInputOfRank(0, 2);
  Shape shape = getShape(input);
  Value rows = graph.iota(shape, getRank(input) - 2);
  Value diagonal = graph.sub(graph.iota(shape, getRank(input) - 1), rows);
  Value bound = graph.splat(0, rows);
  if (node.hasInput(1))
    bound = graph.broadcast(graph.cast(node.asScalar(node.getInput(1), "k"), getElementType(rows)),
                            shape);
  return graph.keepWhere(node.getInt("upper") ? graph.compare(Predicate::Le, bound, diagonal)
                                              : graph.compare(Predicate::Le, diagonal, bound),
                         input);
}

Outputs convertEyeLike(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(node.getInput(0));
  if (shape.size() != 2)
    refuse("the input must be a matrix, but has shape {0}", toString(shape));
  Value diagonal = graph.sub(graph.iota(shape, 1), graph.iota(shape, 0));
  return graph.cast(graph.compare(Predicate::Eq, diagonal, double(node.getInt("k"))),
                    node.has("dtype") ? node.getType("dtype") : getElementType(node.getInput(0)));
}

Outputs convertOneHot(Node &node) {
  node.declareSettings(0);
  GraphBuilder &graph = node.graph;
  std::optional<double> constant = matchSplat(node.getScalarInput(1));
  Dim depth = isInteger(node.getInput(1).getType()) ? node.getDimInput(1)
              : constant ? int64_t(std::clamp(*constant, -1e15, 1e15))
                         : traceDims(graph.toIndices(node.getScalarInput(1)), node.facts)[0];
  Value indices = graph.toIndices(node.getInput(0));
  int64_t axis = node.getAxis(getRank(indices) + 1);
  Shape shape = getShape(indices);
  shape.insert(shape.begin() + axis,
               node.facts.requireSize(depth, "the depth must not be negative"));
  indices = graph.select(graph.compare(Predicate::Lt, indices, 0),
                         graph.add(indices, graph.splatSize(shape[axis], indices)), indices);
  Value values = node.conform(node.getInput(2), {2}, "'values' must be an off and an on value");
  return graph.select(
      graph.compare(Predicate::Eq, graph.iota(shape, axis), graph.unsqueeze(indices, axis)),
      graph.broadcast(graph.pick(values, 0, 1), shape),
      graph.broadcast(graph.pick(values, 0, 0), shape));
}

Outputs convertReverseSequence(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInputOfRank(0, 2);
  int64_t batch = node.getInt("batch_axis"), time = node.getInt("time_axis");
  if (!isPermutation({batch, time}, 2))
    refuse("'batch_axis' and 'time_axis' must be 0 and 1, but are {0} and {1}", batch, time);
  Shape shape(ArrayRef(getShape(input)).take_front(2));
  Value lengths =
      node.conform(node.getIndexInput(1), shape[batch], "each example must have one length");
  lengths = graph.create<CheckOp>(lengths, graph.isIndex(lengths, shape[time] + 1),
                                  "a sequence's length must be in [0, " + shape[time].str() +
                                      "], but is {}");
  Value steps = graph.iota(shape, time);
  Value mirrored =
      graph.sub(graph.broadcast(graph.unsqueeze(lengths, time), shape), graph.add(steps, 1));
  SmallVector<Value> indices(2, graph.iota(shape, batch));
  indices[time] = graph.select(graph.compare(Predicate::Lt, mirrored, 0), steps, mirrored);
  return graph.gather(input, indices, 0);
}

Outputs convertGather(Node &node) {
  return node.graph.gather(node.getInput(0), node.getInput(1),
                           node.getAxis(getRank(node.getInput(0))));
}

Outputs convertGatherElements(Node &node) {
  Value index = node.getInput(1);
  int64_t rank = getRank(node.getInput(0)), axis = node.getAxis(rank);
  if (getRank(index) != rank)
    refuse("the data's and indices' ranks must match, but are {0} and {1}", rank, getRank(index));
  auto indices = llvm::map_to_vector(llvm::seq(rank), [&](int64_t position) {
    return position == axis ? index : node.graph.iota(getShape(index), position);
  });
  return node.graph.gather(node.getInput(0), indices, 0);
}

Outputs convertGatherND(Node &node) {
  GraphBuilder &graph = node.graph;
  Value tuples = node.getInputOfRank(1, 1);
  Shape shape = getShape(tuples);
  int64_t length = shape.pop_back_val().getStatic().value_or(0);
  int64_t batchRank = node.has("batch_dims") ? node.getInt("batch_dims") : 0;
  if (length < 1 || batchRank < 0 || batchRank > int64_t(shape.size()) ||
      batchRank + length > getRank(node.getInput(0)))
    refuse("indices of shape {0}, with {1} batch axes, cannot address data of shape {2}",
           toString(getShape(tuples)), batchRank, toString(getShape(node.getInput(0))));
  SmallVector<Value> indices;
  for (int64_t axis : llvm::seq(batchRank))
    indices.push_back(graph.iota(shape, axis));
  for (int64_t position : llvm::seq(length))
    indices.push_back(graph.pick(tuples, getRank(tuples) - 1, position));
  return node.graph.gather(node.getInput(0), indices, 0);
}

} // namespace

void addIndexingConverters(ConverterTable &table) {
  table.insert({
      {"Concat", convertConcat},
      {"EyeLike", convertEyeLike},
      {"Gather", convertGather},
      {"GatherElements", convertGatherElements},
      {"GatherND", convertGatherND},
      {"OneHot", convertOneHot},
      {"Pad", convertPad},
      {"ReverseSequence", convertReverseSequence},
      {"Slice", convertSlice},
      {"Split", convertSplit},
      {"SplitToSequence", convertSplitToSequence},
      {"Trilu", convertTrilu},
  });
}

} // namespace dropforge
