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

/// Returns `piece` with the sizes of `shape`, which it must have unless `length` is 0. A cache
/// often starts as such a tensor, with a batch of 1.
Value fitIfEmpty(Node &node, Value piece, ArrayRef<Dim> shape, const Dim &length, StringRef rule) {
  Shape own = getShape(piece);
  for (auto [size, target] : llvm::zip(own, shape))
    if (!size.isStatic() || !target.isStatic()) {
      node.facts.requireEqualUnlessZero(size, target, length, rule);
      size = target;
    }
  return node.graph.rebind(piece, own);
}

/// Normalises a Slice's start or end along an axis of `size`: a negative bound counts from the end,
/// and the result is clamped to [lowest, highest]. The usual variant assumes that a symbolic bound
/// keeps one sign, so that the formula stays simple, unless the bound is read from a tensor.
Dim normalizeBound(ShapeFacts &facts, const Dim &bound, const Dim &size, const Dim &lowest,
                   const Dim &highest) {
  // Exporters write the extremes of 32 or 64 bits for an open end.
  if (!size.isStatic() && bound.isStatic()) {
    if (bound.getConstantTerm() >= INT32_MAX)
      return highest;
    if (bound.getConstantTerm() <= -INT32_MAX)
      return lowest;
    // `x[:1]` and `x[-1:]` then have a static size of 1.
    if (bound == 1 || bound == -1)
      facts.assumeLessOrEqual(1, size, "a sliced axis must not be empty");
  }
  if (!hasDataDependentValue(bound)) {
    if (bound != 0 && facts.isLessOrEqual(bound, 0)) {
      if (facts.assumeLessOrEqual(bound, -1, "a bound that counts from the end must be negative"))
        return facts.max(bound + size, lowest);
    } else if (facts.assumeLessOrEqual(0, bound,
                                       "a bound that counts from the start must not be negative")) {
      return facts.min(bound, highest);
    }
  }
  // A `Dim` has no conditional, so `isNegative` is computed as 1 or 0 from min and max.
  Dim limited = hasDataDependentValue(bound) ? facts.max(facts.min(bound, size), -1 - size) : bound;
  Dim isNegative = facts.min(facts.max(0 - limited, 0), 1);
  return lowest + facts.shorten(min(max(limited + isNegative * size, lowest), highest) - lowest);
}

/// The indices that a Slice takes of one axis are `first + step * i`, for `i` below `count`.
struct SlicedAxis {
  Dim first, step, count;
};

SlicedAxis sliceAxis(Node &node, const Dim &size, const Dim &start, const Dim &end, Dim step) {
  ShapeFacts &facts = node.facts;
  if (step == 0)
    refuse("a step must not be 0");
  facts.requireUnequal(step, 0, "a step must not be 0");
  // No axis is this long, so the limit changes no result, and keeps index arithmetic from
  // overflowing.
  constexpr int64_t longest = int64_t(1) << 40;
  step = min(max(step, -longest), longest);
  Dim isBackwards = facts.shorten(facts.min(facts.max(0 - step, 0), 1)), sign = 1 - 2 * isBackwards;
  Dim highest = size - isBackwards;
  // `normalizeBound` would assume that the axis of `x[1:]` is not empty, but models apply that
  // slice to a KV cache that starts empty. In a loop the assumption stays: it is what proves that a
  // loop-carried tensor keeps its shape.
  bool isTail = start == 1 && sign == 1 && isKnownLessOrEqual(INT32_MAX, end) && !size.isStatic() &&
                node.state.iterations.empty();
  Dim first = isTail ? start : normalizeBound(facts, start, size, facts.min(0, highest), highest);
  // ONNX Runtime reads the largest integer as an open end in either direction.
  bool isOpen = isBackwards != 0 && (end == INT32_MAX || end == INT64_MAX);
  Dim last = isOpen ? size - isBackwards * (size + 1)
                    : normalizeBound(facts, end, size, 0 - isBackwards, highest);
  Dim count = ceilDiv(facts.max((last - first) * sign, 0), facts.shorten(max(step, 0 - step)));
  return {first, step, facts.variant.isGeneral || !step.isStatic() ? facts.shorten(count) : count};
}

Outputs convertSlice(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  Shape starts = node.getDims("starts", 1).value_or(Shape());
  Shape ends = node.getDims("ends", 2).value_or(Shape());
  auto axes = node.getStaticInts("axes", 3).value_or(
      llvm::to_vector(llvm::seq<int64_t>(int64_t(starts.size()))));
  Shape steps = node.getDims("steps", 4).value_or(Shape(starts.size(), 1));
  if (!llvm::all_equal({starts.size(), ends.size(), axes.size(), steps.size()}))
    refuse("starts, ends, axes and steps must have equal lengths, but have {0}, {1}, {2} and {3}",
           starts.size(), ends.size(), axes.size(), steps.size());

  Shape sizes = getShape(input), first(rank);
  SmallVector<int64_t> strides(rank, 1);
  for (auto [axis, start, end, step] : llvm::zip(normalizeAxes(axes, rank), starts, ends, steps)) {
    SlicedAxis part = sliceAxis(node, sizes[axis], start, end, step);
    sizes[axis] = part.count;
    if (part.step.isStatic()) {
      first[axis] = part.first;
      strides[axis] = part.step.getConstantTerm();
      continue;
    }
    // `df.slice` has constant steps, so a gather takes any other.
    Value counter = graph.iota(part.count, 0);
    Value offsets = graph.mul(counter, graph.splatSize(part.step, counter));
    input = graph.gather(input, graph.add(offsets, graph.splatSize(part.first, counter)), axis);
  }
  return graph.slice(input, first, strides, sizes);
}

/// Pads one axis in the mode "edge", "reflect" or "wrap", as a gather of the input's own elements.
Value extendAxis(Node &node, Value input, int64_t axis, const Dim &low, const Dim &high) {
  GraphBuilder &graph = node.graph;
  std::string mode = node.getString("mode");
  Dim size = getShape(input)[axis];
  node.facts.requireLessOrEqual(min(low + high, 1), size, "an empty axis cannot fill its padding");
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
  // As in ONNX Runtime, an input that adds nothing along the axis may have any other sizes.
  int64_t rank = getRank(inputs.front());
  SmallVector<Value> pieces = llvm::filter_to_vector(
      inputs, [&](Value input) { return getRank(input) != rank || getShape(input)[axis] != 0; });
  if (pieces.empty())
    return inputs.front();
  // The other sizes are those of an input that is known to add something, or else of the last.
  auto *filled = llvm::find_if(pieces, [&](Value piece) {
    return getRank(piece) != rank || node.facts.isLess(0, getShape(piece)[axis]);
  });
  Value model = filled == pieces.end() ? pieces.back() : *filled;
  Shape shape = getShape(getRank(model) == rank ? model : inputs.front());
  Dim isModelEmpty = 1 - node.facts.min(shape[axis], 1);
  constexpr StringLiteral rule = "the inputs' shapes must match off the axis";
  for (Value &piece : pieces) {
    Shape own = getShape(piece);
    if (getRank(piece) == rank)
      shape[axis] = own[axis];
    if (getRank(piece) == rank && own != shape && !node.facts.isLess(0, own[axis]))
      piece = fitIfEmpty(node, piece, shape, own[axis] + isModelEmpty, rule);
    piece = node.requireShape(piece, shape, rule);
  }
  return node.graph.concat(pieces, axis);
}

void registerSlicingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Concat", convertConcat},
      {"Pad", convertPad},
      {"Slice", convertSlice},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
