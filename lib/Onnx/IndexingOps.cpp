// Ops that cut, join, pad and look up.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

Outputs convertConcat(Node &node) {
  SmallVector<Value> inputs = node.getInputs(), pieces;
  requireSameElementType(inputs);
  Shape shape = getShape(inputs.front());
  int64_t axis = normalizeAxis(node.getInt("axis"), int64_t(shape.size()));
  for (Value input : inputs) {
    if (getRank(input) == int64_t(shape.size()))
      shape[axis] = getShape(input)[axis];
    Value piece = node.conform(input, shape, "the inputs' shapes must match off the axis");
    if (shape[axis] != 0)
      pieces.push_back(piece);
  }
  return pieces.empty() ? inputs.front() : node.graph.concat(pieces, axis);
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
    first[axis] = normalizeBound(node.facts, start, size, node.facts.min(0, highest), highest);
    Dim last = normalizeBound(node.facts, end, size, step < 0 ? -1 : 0, highest);
    strides[axis] = std::clamp<int64_t>(step, -(int64_t(1) << 40), int64_t(1) << 40);
    sizes[axis] = ceilDiv(node.facts.max((last - first[axis]) * sign, 0), strides[axis] * sign);
  }
  return node.graph.slice(input, first, strides, sizes);
}

Outputs buildSplit(Node &node, int64_t axis, ArrayRef<Dim> sizes) {
  Value input = node.getInput(0);
  Shape starts = {0};
  for (const Dim &part : sizes) {
    node.facts.requireLessOrEqual(0, part, "a part's size must not be negative");
    starts.push_back(starts.back() + part);
  }
  node.facts.requireEqual(starts.back(), getShape(input)[axis],
                          "the parts' sizes must add up to the axis");
  Outputs parts;
  for (auto [start, part] : llvm::zip(starts, sizes))
    parts.push_back(node.graph.narrow(input, axis, start, part));
  return parts;
}

Outputs convertSplit(Node &node) {
  Value input = node.getInput(0);
  int64_t axis = normalizeAxis(node.getInt("axis"), getRank(input));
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

  return buildSplit(node, axis, sizes);
}

Outputs convertSplitToSequence(Node &node) {
  constexpr int64_t longestSequence = 1 << 14;
  Value input = node.getInput(0);
  int64_t axis = normalizeAxis(node.getInt("axis"), getRank(input));
  Shape sizes = node.hasInput(1) ? node.getDimsInput(1) : Shape{1};
  if (!node.hasInput(1) || getRank(node.getInput(1)) == 0) {
    Dim size = getShape(input)[axis], each = sizes[0];
    node.facts.requireLessOrEqual(1, each, "a part's size must be positive");
    std::optional<int64_t> count = ceilDiv(size, each).getStatic();
    if (!count || *count > longestSequence)
      refuse("a sequence must have a static length of at most {0}, but this has {1}; fix sizes "
             "with --dim",
             longestSequence, ceilDiv(size, each).str());
    sizes.assign(*count, each);
    if (*count > 0)
      sizes.back() = size - each * (*count - 1);
  }
  Outputs parts = buildSplit(node, axis, sizes);
  if (!node.hasInput(1) && !node.getInt("keepdims"))
    for (Value &part : parts)
      part = node.graph.squeeze(part, axis);
  return parts;
}

Outputs convertSequenceAt(Node &node) {
  auto found = node.state.sequences.find(node.getInputName(0));
  if (found == node.state.sequences.end())
    refuse("{0} must be a sequence, but is a tensor", quote(node.getInputName(0)));
  auto length = int64_t(found->second.size());
  Shape positions = node.getDimsInput(1);
  std::optional<int64_t> position = positions.size() == 1 ? positions[0].getStatic() : std::nullopt;
  if (!position || *position < -length || *position >= length)
    refuse("the position must be a constant in a sequence of {0}, but is {1}", length,
           toString(positions));
  return node.facts.resolve(found->second[*position < 0 ? *position + length : *position]);
}

/// Pads one axis with elements of its own.
Value extendAxis(Node &node, Value input, int64_t axis, const Dim &low, const Dim &high) {
  GraphBuilder &graph = node.graph;
  std::string mode = node.getString("mode");
  Dim size = getShape(input)[axis];
  auto number = [&](const Dim &value) { return graph.size(value, graph.builder.getI64Type()); };
  node.facts.requireLessOrEqual(mode == "edge" ? 1 : max(low, high) + (mode == "reflect"), size,
                                "the axis must be long enough to fill its padding");
  Value position = graph.iota(low + size + high, 0);
  position = graph.sub(position, number(low));
  Value last = graph.broadcast(number(size - 1), getShape(position));
  if (mode == "edge") {
    position = graph.binary(BinaryKind::Min, graph.unary(UnaryKind::Relu, position), last);
  } else if (mode == "reflect") {
    Value remaining = graph.sub(last, graph.unary(UnaryKind::Abs, position));
    position = graph.sub(last, graph.unary(UnaryKind::Abs, remaining));
  } else { // A negative index wraps by itself.
    Value wrapped = graph.sub(position, number(size));
    position = graph.select(graph.compare(Predicate::Le, position, last), position, wrapped);
  }
  return graph.gather(input, position, axis);
}

Outputs convertPad(Node &node) {
  GraphBuilder &graph = node.graph;
  std::string mode = node.getString("mode");
  if (!llvm::is_contained({"constant", "edge", "reflect", "wrap"}, mode))
    refuse("'mode' must be constant, edge, reflect or wrap, but is {0}", quote(mode));
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  Shape pads = node.getDims("pads", 1).value_or(Shape()), low(rank), high(rank);
  auto axes = node.getStaticInts("axes", 3).value_or(llvm::to_vector(llvm::seq(rank)));
  if (pads.size() != 2 * axes.size())
    refuse("{0} axes need {1} pads, but there are {2}", axes.size(), 2 * axes.size(), pads.size());
  for (auto [position, axis] : llvm::enumerate(normalizeAxes(axes, rank))) {
    const Dim &before = pads[position], &after = pads[axes.size() + position];
    low[axis] = node.facts.max(before, 0);
    high[axis] = node.facts.max(after, 0);
    // Negative padding crops.
    Dim kept = getShape(input)[axis] - (low[axis] - before) - (high[axis] - after);
    node.facts.requireLessOrEqual(0, kept, "negative padding must not exceed the axis");
    input = graph.narrow(input, axis, low[axis] - before, kept);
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

Value buildGather(Node &node, ValueRange indices, int64_t axis) {
  Shape shape = getShape(node.getInput(0));
  for (auto [index, size] : llvm::zip(indices, llvm::drop_begin(shape, axis))) {
    std::optional<HostTensor> constant = matchConstant(index);
    if (!constant || !isInteger(index.getType()) || constant->getElementCount() == 0)
      continue;
    SmallVector<int64_t> values = constant->compact().toIntegers();
    auto [lowest, highest] = std::ranges::minmax(values);
    for (int64_t value : {lowest, highest})
      if (isKnownLessOrEqual(size, value < 0 ? ~value : value))
        refuse("index {0} is outside an axis of size {1}", value, size.str());
  }
  return node.graph.gather(node.getInput(0), indices, axis);
}

Outputs convertGather(Node &node) {
  return buildGather(node, node.getInput(1),
                     normalizeAxis(node.getInt("axis"), getRank(node.getInput(0))));
}

Outputs convertGatherElements(Node &node) {
  Value index = node.getInput(1);
  int64_t rank = getRank(node.getInput(0)), axis = normalizeAxis(node.getInt("axis"), rank);
  if (getRank(index) != rank)
    refuse("the data's and indices' ranks must match, but are {0} and {1}", rank, getRank(index));
  auto indices = llvm::map_to_vector(llvm::seq(rank), [&](int64_t position) {
    return position == axis ? index : node.graph.iota(getShape(index), position);
  });
  return buildGather(node, indices, 0);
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
    indices.push_back(graph.reshape(graph.narrow(tuples, getRank(tuples) - 1, position, 1), shape));
  return buildGather(node, indices, 0);
}

} // namespace

void addIndexingConverters(ConverterTable &table) {
  table.insert({
      {"Concat", convertConcat},
      {"Gather", convertGather},
      {"GatherElements", convertGatherElements},
      {"GatherND", convertGatherND},
      {"Pad", convertPad},
      {"SequenceAt", convertSequenceAt},
      {"Slice", convertSlice},
      {"Split", convertSplit},
      {"SplitToSequence", convertSplitToSequence},
      {"Trilu", convertTrilu},
  });
}

} // namespace dropforge
