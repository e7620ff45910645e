// Converters for the ops that cut, join and pad tensors along their axes.

#include "lib/Onnx/Ops/Slicing.h"

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

Outputs convertConcat(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  bool hasAxis = node.hasAttribute("axis") || node.getVersion() >= 4;
  return buildConcat(node, node.getInputs(), hasAxis ? node.getAxis(rank) : normalizeAxis(1, rank));
}

/// Normalises a Slice's start or end along an axis of `size`: a negative bound counts from the end,
/// and the result is clamped to [lowest, highest]. A symbolic bound must keep one sign, which a
/// shape check enforces, so that the formula stays simple. Only a bound that is read from a tensor
/// may have either sign.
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
    // A `Dim` has no conditional, so `isNegative` is computed as 1 or 0 from min and max.
    Dim limited = facts.max(facts.min(bound, size), -1 - size);
    Dim isNegative = facts.min(facts.max(0 - limited, 0), 1);
    Dim clamped = min(max(limited + isNegative * size, lowest), highest);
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
    // `normalizeBound` would require the axis of `x[1:]` not to be empty, but models apply that
    // slice to a KV cache that starts empty, so it skips the check. In a loop the check stays: it
    // is what proves that a loop-carried tensor keeps its shape.
    bool isTail = start == 1 && step > 0 && isKnownLessOrEqual(INT32_MAX, end) &&
                  !size.isStatic() && node.state.iterations.empty();
    first[axis] =
        isTail ? start
               : normalizeBound(node.facts, start, size, node.facts.min(0, highest), highest);
    Dim last = normalizeBound(node.facts, end, size, step < 0 ? -1 : 0, highest);
    // No axis is this long, so the limit changes no result, and keeps index arithmetic from
    // overflowing.
    strides[axis] = std::clamp<int64_t>(step, -(int64_t(1) << 40), int64_t(1) << 40);
    sizes[axis] = ceilDiv(node.facts.max((last - first[axis]) * sign, 0), strides[axis] * sign);
  }
  return node.graph.slice(input, first, strides, sizes);
}

/// Cuts the node's first input along `axis` into consecutive parts of the given `sizes`.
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
  int64_t axis = node.hasAttribute("axis") ? node.getAxis(getRank(input)) : 0;
  auto count = int64_t(node.getOutputCount());
  Dim size = getShape(input)[axis];
  Shape sizes(count, ceilDiv(size, count));
  if (std::optional<Shape> given = node.getDims("split", 1))
    sizes = *given;
  else if (node.hasAttribute("num_outputs"))
    sizes.back() = size - sizes.front() * (count - 1);
  if (int64_t parts =
          node.hasAttribute("num_outputs") ? node.getInt("num_outputs") : int64_t(sizes.size());
      parts != count || int64_t(sizes.size()) != count)
    refuse("it splits into {0} parts, but has {1} outputs", parts, count);

  SmallVector<Value> parts = buildSplit(node, axis, sizes);
  return Outputs(parts.begin(), parts.end());
}

/// The result is a list if the number of parts is a modest constant. Otherwise it is a stack, so
/// the parts must be of one size.
Outputs convertSplitToSequence(Node &node) {
  constexpr int64_t longestList = 1 << 14;
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input));
  auto finish = [&](Value parts, int64_t at) {
    // The specification ignores `keepdims` when `split` is given. But PyTorch exports `unbind` with
    // a scalar split of 1 and relies on `keepdims`, and ONNX Runtime honours it.
    bool isByOnes =
        !node.hasInput(1) || (getRank(node.getInput(1)) == 0 && matchSplat(node.getInput(1)) == 1);
    return isByOnes && !node.getInt("keepdims") ? graph.squeeze(parts, at) : parts;
  };
  constexpr StringLiteral equalParts = "parts whose number depends on the run must be equal";
  Dim size = getShape(input)[axis];
  auto stackParts = [&](const Dim &count, const Dim &each) {
    Shape shape = getShape(input);
    shape[axis] = count * each;
    input = node.requireShape(input, shape, equalParts);
    shape[axis] = each;
    shape.insert(shape.begin() + axis, count);
    return OnnxValue::stack(finish(graph.moveAxis(graph.reshape(input, shape), axis, 0), axis + 1));
  };
  if (Dim count = node.hasInput(1) ? getElementCount(node.getInput(1)) : 0; !count.isStatic()) {
    Dim each = floorDiv(size, count);
    node.facts.requireLessOrEqual(
        node.bindSize(graph.reduceAll(ReduceKind::Max, node.getIndexInput(1))), each, equalParts);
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

/// Pads one axis in the mode "edge", "reflect" or "wrap", as a gather of the input's own elements.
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
  } else { // "wrap". The remainder may be negative, and a gather counts that from the end.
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
    // Negative padding crops the input.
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
  Value fill = node.hasInput(2)
                   ? node.asScalar(node.getInput(2), "the padding value")
                   : graph.scalar(node.hasAttribute("value") ? node.getFloat("value") : 0,
                                  getElementType(input));
  requireSameElementType({input, fill});
  if (matchSplat(fill) == 0)
    return padded;
  Value inside = graph.broadcast(graph.scalar(1, graph.builder.getI1Type()), getShape(input));
  return graph.select(graph.pad(inside, low, high), padded,
                      graph.broadcast(fill, getShape(padded)));
}

} // namespace

Value buildConcat(Node &node, ValueRange inputs, int64_t axis) {
  requireSameElementType(inputs);
  Shape shape = getShape(inputs.front());
  SmallVector<Value> pieces;
  for (Value input : inputs) {
    if (getRank(input) == int64_t(shape.size()))
      shape[axis] = getShape(input)[axis];
    Value piece = node.requireShape(input, shape, "the inputs' shapes must match off the axis");
    if (shape[axis] != 0)
      pieces.push_back(piece);
  }
  return pieces.empty() ? inputs.front() : node.graph.concat(pieces, axis);
}

void registerSlicingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Concat", convertConcat},
      {"Pad", convertPad},
      {"Slice", convertSlice},
      {"Split", convertSplit},
      {"SplitToSequence", convertSplitToSequence},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
