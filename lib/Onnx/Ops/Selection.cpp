// Converters for NonZero, Compress, TopK and Unique. They choose elements by value, so a result's
// size may be data-dependent.

#include "lib/Onnx/Ops/Selection.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Returns the row-major positions of the elements of `input` that are not zero. Their number is
/// static if `input` is a constant.
Value findNonZero(Node &node, Value input) {
  GraphBuilder &graph = node.graph;
  // Old exporters write `arange(n)` as the NonZero of n ones, whose size must not become
  // data-dependent.
  if (std::optional<double> fill = matchSplat(input))
    return graph.iota(*fill != 0 ? getElementCount(input) : 0, 0);
  std::optional<HostTensor> constant = matchConstant(input);
  if (!constant)
    return findTrue(node, graph.cast(input, graph.builder.getI1Type()));
  SmallVector<int64_t> positions;
  for (auto [position, value] : llvm::enumerate(constant->toFloats()))
    if (value != 0)
      positions.push_back(int64_t(position));
  return graph.constant(
      HostTensor::ofIntegers(graph.builder.getI64Type(), int64_t(positions.size()), positions));
}

Outputs convertNonZero(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(node.getInput(0));
  Value rest = graph.unsqueeze(findNonZero(node, node.getInput(0)), 0);
  if (shape.empty())
    return graph.narrow(rest, 0, 0, 0);
  SmallVector<Value> rows(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    rows[axis] = graph.remainder(rest, graph.splatSize(shape[axis], rest));
    rest = graph.div(rest, graph.splatSize(shape[axis], rest));
  }
  rows.front() = rest;
  return graph.concat(rows, 0);
}

/// Returns the node's input and its `axis`, or without that attribute the flattened input and 0.
std::pair<Value, int64_t> readSlices(Node &node) {
  Value input = node.getInput(0);
  if (node.hasAttribute("axis"))
    return {input, node.getAxis(getRank(input))};
  return {node.graph.reshape(input, getElementCount(input)), 0};
}

Outputs convertCompress(Node &node) {
  auto [input, axis] = readSlices(node);
  if (getRank(node.getInput(1)) != 1)
    refuse("the condition must be a vector, but has shape {0}",
           toString(getShape(node.getInput(1))));
  // ONNX Runtime ignores the part of a condition that is longer than the axis.
  Value condition = node.getInput(1);
  Dim length = getShape(condition)[0], size = getShape(input)[axis];
  if (!node.facts.assumeLessOrEqual(length, size, "the condition must not be longer than the axis"))
    condition = node.graph.narrow(condition, 0, 0, node.facts.min(length, size));
  return node.graph.gather(input, findNonZero(node, condition), axis);
}

Outputs convertTopK(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  if (isBool(input.getType()))
    refuse(DiagnosticCode::UnsupportedType, "it takes numbers, but {0} is bool",
           quote(node.getInputName(0)));
  int64_t axis = node.getAxis(getRank(input)), last = getRank(input) - 1;
  Dim count = node.facts.requireSize(
      node.hasAttribute("k") ? node.getInt("k") : node.getDimInput(1), "k must not be negative");
  node.facts.requireLessOrEqual(count, getShape(input)[axis], "k must not exceed the axis");
  Value order = graph.sort(graph.moveAxis(input, axis, last), count,
                           /*descending=*/!node.hasAttribute("largest") || node.getInt("largest"));
  Value indices = graph.moveAxis(order, last, axis);
  return {graph.gatherAlong(input, indices, axis), indices};
}

/// Returns the indices that put the rows of a matrix in lexicographic order. It is a radix sort:
/// one stable sort by each column, from the last to the first.
Value sortRows(GraphBuilder &graph, Value rows) {
  Shape shape = getShape(rows);
  if (shape[1] == 1)
    return graph.sort(graph.squeeze(rows, 1), shape[0], /*descending=*/false);
  Value unsorted = graph.iota(shape[0], 0);
  ScanOp scan = graph.scan(unsorted, graph.transposeMatrix(rows), /*reverse=*/true,
                           [&](ValueRange order, ValueRange column) -> SmallVector<Value> {
                             Value keys = graph.gather(column[0], order, 0);
                             return {graph.gather(order[0], graph.sort(keys, shape[0], false), 0)};
                           });
  return graph.lastStep(unsorted, scan.getResult(0), /*reverse=*/true);
}

/// Sorts the slices, so that equal ones form groups of neighbours. All four outputs follow from
/// where the groups start.
Outputs convertUnique(Node &node) {
  GraphBuilder &graph = node.graph;
  auto [input, axis] = readSlices(node);
  Value rows = graph.flattenFrom(graph.unsqueeze(graph.moveAxis(input, axis, 0), 1), 1);
  if (isBool(rows.getType()))
    rows = graph.toIndices(rows);
  Dim length = getShape(rows)[0];
  auto take = [&](Value table, Value indices) { return graph.gather(table, indices, 0); };
  auto invert = [&](Value values, Value permutation) {
    return graph.scatter(ScatterKind::Set, values, graph.splat(0, values), permutation, 0);
  };

  Value order = sortRows(graph, rows), numbers = graph.iota(length, 0);
  Value previous = take(order, graph.clampIndex(graph.add(numbers, -1), length));
  Value differences =
      graph.toIndices(graph.compare(Predicate::Ne, take(rows, order), take(rows, previous)));
  Value startsGroup = graph.binary(
      BinaryKind::Or, graph.compare(Predicate::Eq, numbers, 0),
      graph.compare(Predicate::Ne, graph.squeeze(graph.reduce(ReduceKind::Sum, differences, 1), 1),
                    0));
  Value starts = findTrue(node, startsGroup);
  Dim groups = getShape(starts)[0];
  Value ends = graph.narrow(
      graph.concat({starts, graph.dims(length, {1}, getElementType(starts))}, 0), 0, 1, groups);
  Value firsts = take(order, starts), counts = graph.sub(ends, starts);
  Value inverse = invert(
      graph.add(graph.cumulate(ReduceKind::Sum, graph.toIndices(startsGroup), 0), -1), order);
  if (!node.getInt("sorted")) {
    Value byFirst = graph.sort(firsts, groups, /*descending=*/false);
    firsts = take(firsts, byFirst);
    counts = take(counts, byFirst);
    inverse = take(invert(graph.iota(groups, 0), byFirst), inverse);
  }
  return {graph.gather(input, firsts, axis), firsts, inverse, counts};
}

} // namespace

void registerSelectionOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Compress", convertCompress},
      {"NonZero", convertNonZero},
      {"TopK", convertTopK},
      {"Unique", convertUnique},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
