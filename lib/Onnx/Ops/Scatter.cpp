// Converters for the scatter ops, which return a copy of a tensor with some elements updated.

#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Reads the `reduction` attribute. On booleans, "add" is a logical or and "mul" a logical and.
ScatterKind readReduction(Node &node, Value data) {
  if (!node.hasAttribute("reduction"))
    return ScatterKind::Set;
  std::string name = node.getChoice("reduction", {"none", "add", "mul", "max", "min"});
  if (name != "none" && isBool(data.getType()))
    return name == "add" || name == "max" ? ScatterKind::Max : ScatterKind::Min;
  return symbolizeScatterKind(name).value_or(ScatterKind::Set);
}

/// Adds an element check that `index` is in [-size, size). ONNX makes any other index an error,
/// while `df.scatter` would skip it silently.
Value checkIndex(GraphBuilder &graph, Value index, const Dim &size) {
  return graph.create<CheckOp>(
      index, graph.isIndex(graph.add(index, graph.splatSize(size, index)), 2 * size),
      "index {} is outside an axis of size " + size.str());
}

Value buildScatter(Node &node, Value updates, ValueRange indices) {
  GraphBuilder &graph = node.graph;
  Value data = node.getInput(0);
  requireSameElementType({data, updates});
  Type type = getElementType(data), working = isBool(type) ? graph.builder.getI8Type() : type;
  ScatterKind kind = readReduction(node, data);
  // With many updates and few elements, each element is a long sum, which loses precision unless it
  // accumulates in float64.
  constexpr int64_t longestPlainSum = 4096;
  if (kind == ScatterKind::Add && isFloat(type) &&
      !isKnownLessOrEqual(getElementCount(indices.front()), longestPlainSum) &&
      !isKnownLessOrEqual(getElementCount(updates), getElementCount(data)))
    working = graph.builder.getF64Type();
  return graph.cast(
      graph.scatter(kind, graph.cast(updates, working), graph.cast(data, working), indices, 0),
      type);
}

Outputs convertScatterElements(Node &node) {
  GraphBuilder &graph = node.graph;
  Value index = node.getIndexInput(1);
  Shape shape = getShape(node.getInput(0)), lookups = getShape(index);
  int64_t axis = node.getAxis(int64_t(shape.size()));
  if (lookups.size() != shape.size())
    refuse("the data's and indices' ranks must match, but are {0} and {1}", shape.size(),
           lookups.size());
  // PyTorch exports updates that are larger than the indices. Only their leading corner, of the
  // indices' shape, is used.
  Value updates = node.getInput(2);
  if (getRank(updates) != getRank(index))
    refuse("the updates' and indices' ranks must match, but are {0} and {1}", getRank(updates),
           lookups.size());
  SmallVector<Value> indices;
  for (int64_t own : llvm::seq(getRank(index))) {
    node.facts.requireLessOrEqual(lookups[own], getShape(updates)[own],
                                  "each index must have an update");
    updates = graph.narrow(updates, own, 0, lookups[own]);
    if (own != axis)
      node.facts.requireLessOrEqual(lookups[own], shape[own], "the indices must fit in the data");
    indices.push_back(own == axis ? checkIndex(graph, index, shape[axis])
                                  : graph.iota(lookups, own));
  }
  return buildScatter(node, updates, indices);
}

Outputs convertScatterND(Node &node) {
  GraphBuilder &graph = node.graph;
  Value tuples = node.getIndexInput(1);
  Shape shape = getShape(node.getInput(0)), lookups = getShape(tuples);
  int64_t length = lookups.empty() ? 0 : lookups.pop_back_val().getStatic().value_or(0);
  if (length < 1 || length > int64_t(shape.size()))
    refuse("indices of shape {0} cannot address data of shape {1}", toString(getShape(tuples)),
           toString(shape));
  auto indices = llvm::map_to_vector(llvm::seq(length), [&](int64_t axis) {
    return checkIndex(graph, graph.pick(tuples, getRank(tuples) - 1, axis), shape[axis]);
  });
  llvm::append_range(lookups, ArrayRef(shape).drop_front(length));
  return buildScatter(
      node, node.requireShape(node.getInput(2), lookups, "each index must have an update"),
      indices);
}

Outputs convertTensorScatter(Node &node) {
  GraphBuilder &graph = node.graph;
  Value cache = node.getInputOfRank(0, 2), update = node.getInputOfRank(1, getRank(cache));
  int64_t axis = node.getAxis(getRank(cache));
  if (axis == 0)
    refuse(DiagnosticCode::UnsupportedAttribute, "'axis' must not be that of the batch");
  Shape shape = getShape(cache);
  Dim length = std::exchange(shape[axis], getShape(update)[axis]);
  update = node.requireShape(update, shape, "the update must match the cache off the axis");
  requireSameElementType({cache, update});

  Shape lookups(ArrayRef(shape).take_front(axis + 1)), perExample(lookups.size(), 1);
  perExample[0] = shape[0];
  auto indices = llvm::map_to_vector(llvm::seq(axis + 1),
                                     [&](int64_t own) { return graph.iota(lookups, own); });
  Value &position = indices.back();
  if (node.hasInput(2)) {
    Value starts =
        node.requireShape(node.getIndexInput(2), shape[0], "each example must have one index");
    position = graph.add(position, graph.reshape(starts, perExample));
  }
  if (node.getChoice("mode", {"linear", "circular"}) == "circular")
    position = graph.remainder(position, graph.splatSize(length, position));
  position = checkIndex(graph, position, length);
  return graph.scatter(ScatterKind::Set, update, cache, indices, 0);
}

} // namespace

void registerScatterOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Scatter", convertScatterElements},
      {"ScatterElements", convertScatterElements},
      {"ScatterND", convertScatterND},
      {"TensorScatter", convertTensorScatter},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
