// Converters for the gathers, and for the ops that are computed from the indices of their result.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"

namespace dropforge {
namespace {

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
                    node.hasAttribute("dtype") ? node.getType("dtype")
                                               : getElementType(node.getInput(0)));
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
  indices = graph.wrapIndex(indices, shape[axis]);
  Value values =
      node.requireShape(node.getInput(2), {2}, "'values' must be an off and an on value");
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
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'batch_axis' and 'time_axis' must be 0 and 1, but are {0} and {1}", batch, time);
  Shape shape(ArrayRef(getShape(input)).take_front(2));
  Value lengths =
      node.requireShape(node.getIndexInput(1), shape[batch], "each example must have one length");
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
  int64_t batchRank = node.hasAttribute("batch_dims") ? node.getInt("batch_dims") : 0;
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

void registerIndexingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"EyeLike", convertEyeLike},
      {"Gather", convertGather},
      {"GatherElements", convertGatherElements},
      {"GatherND", convertGatherND},
      {"OneHot", convertOneHot},
      {"ReverseSequence", convertReverseSequence},
      {"Trilu", convertTrilu},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
