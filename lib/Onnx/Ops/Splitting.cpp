// Converters for Split and SplitToSequence.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

constexpr StringLiteral sumRule = "the parts' sizes must add up to the axis";

/// Cuts the node's first input along `axis` into consecutive parts of the given `sizes`.
SmallVector<Value> buildSplit(Node &node, int64_t axis, Shape sizes) {
  Value input = node.getInput(0);
  Shape starts = {0};
  for (Dim &part : sizes) {
    part = node.facts.requireSize(part, "a part's size must not be negative");
    starts.push_back(starts.back() + part);
  }
  node.facts.requireEqual(starts.back(), getShape(input)[axis], sumRule);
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

/// Requires the run-time `sizes` to be those of parts of an axis of `size`.
void requirePartition(Node &node, Value sizes, const Dim &size) {
  GraphBuilder &graph = node.graph;
  auto bind = [&](ReduceKind kind, Value values) {
    return node.bindSize(graph.reduceAll(kind, values));
  };
  node.facts.requireLessOrEqual(
      bind(ReduceKind::Max, graph.toIndices(graph.compare(Predicate::Lt, sizes, 0))), 0,
      "a part's size must not be negative");
  // Capping each size keeps the sum from wrapping around.
  Value capped = graph.min(sizes, graph.splatSize(size + 1, sizes));
  node.facts.requireEqual(bind(ReduceKind::Sum, capped), size, sumRule);
}

/// The result is a list if the number of parts is a modest constant, and otherwise a stack.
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
  Dim size = getShape(input)[axis];
  auto stackParts = [&](const Dim &count, const Dim &each) {
    Shape shape = getShape(input);
    shape[axis] = count * each;
    input = node.requireShape(input, shape, sumRule);
    shape[axis] = each;
    shape.insert(shape.begin() + axis, count);
    return OnnxValue::stack(finish(graph.moveAxis(graph.reshape(input, shape), axis, 0), axis + 1));
  };
  auto stackUnequalParts = [&](Value sizes) {
    return OnnxValue::stack(graph.moveAxis(input, axis, 0), graph.unsqueeze(sizes, 1), axis);
  };
  if (Dim count = node.hasInput(1) ? getElementCount(node.getInput(1)) : 0; !count.isStatic()) {
    Value sizes = graph.reshape(node.getIndexInput(1), count);
    if (std::optional<double> each = matchSplat(node.getInput(1)); each >= 0 && each <= INT32_MAX)
      return stackParts(count, int64_t(*each));
    requirePartition(node, sizes, size);
    return stackUnequalParts(sizes);
  }
  Shape sizes = node.hasInput(1) ? node.getSizesInput(1) : Shape{1};
  if (!node.hasInput(1) || getRank(node.getInput(1)) == 0) {
    Dim each = sizes[0];
    node.facts.requireLessOrEqual(1, each, "a part's size must be positive");
    std::optional<int64_t> count = ceilDiv(size, each).getStatic();
    if (!count || *count > longestList) {
      if (floorDiv(size, each) * each == size)
        return stackParts(floorDiv(size, each), each);
      Value starts = graph.iota(ceilDiv(size, each), 0), step = graph.splatSize(each, starts);
      return stackUnequalParts(
          graph.min(step, graph.sub(graph.splatSize(size, starts), graph.mul(starts, step))));
    }
    sizes.assign(*count, each);
    if (*count > 0)
      sizes.back() = size - each * (*count - 1);
  }
  return OnnxValue::list(llvm::map_to_vector(buildSplit(node, axis, sizes),
                                             [&](Value part) { return finish(part, axis); }));
}

} // namespace

void registerSplittingOps(OpRegistry &registry) {
  registry.add(onnxDomain, {"Split", convertSplit});
  registry.add(onnxDomain, {"SplitToSequence", convertSplitToSequence});
}

} // namespace dropforge
