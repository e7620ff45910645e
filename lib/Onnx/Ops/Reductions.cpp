// Converters for the reductions, ArgMin and ArgMax, CumSum and CumProd, and LpNormalization.

#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Removes the ascending `axes` from `reduced`, unless the node has `keepdims` set.
Value dropAxes(Node &node, Value reduced, ArrayRef<int64_t> axes) {
  if (!node.getInt("keepdims"))
    for (int64_t axis : llvm::reverse(axes))
      reduced = node.graph.squeeze(reduced, axis);
  return reduced;
}

/// Reduces `input` over ascending `axes`, which keep a size of 1.
using Reducer = Value (*)(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes);

template <ReduceKind Kind>
Value reduce(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  return graph.reduce(Kind, input, axes);
}

/// The mean. That of integers is exact, and rounds towards zero. Narrower integers are summed in
/// int64. A sum of 64-bit ones could overflow, so each is divided by the count first, and the
/// quotients and the remainders are summed apart.
Value average(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  Type type = getElementType(input);
  if (isFloat(type))
    return graph.reduce(ReduceKind::Mean, input, axes);
  Value x = getElementBytes(type) < 8 ? graph.toIndices(input) : input;
  Value count = graph.size(max(product(permute(getShape(x), axes)), 1), getElementType(x));
  auto sum = [&](Value terms) { return graph.reduce(ReduceKind::Sum, terms, axes); };
  if (x != input)
    return graph.cast(graph.div(sum(x), count), type);
  Value rest = sum(graph.remainder(x, count));
  Value whole = graph.add(sum(graph.div(x, count)), graph.div(rest, count));
  // If the last remainder and the quotient differ in sign, the true mean lies just short of the
  // quotient, and rounding towards zero takes it one closer to zero.
  Value sign = graph.unary(UnaryKind::Sign, graph.remainder(rest, count));
  Value isOpposed =
      graph.compare(Predicate::Lt, graph.mul(sign, graph.unary(UnaryKind::Sign, whole)), 0);
  return graph.add(whole, graph.keepWhere(isOpposed, sign));
}

Value sumMagnitudes(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  return graph.reduce(ReduceKind::Sum, graph.unary(UnaryKind::Abs, input), axes);
}

Value sumSquares(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  return graph.reduce(ReduceKind::Sum, graph.square(input), axes);
}

/// The L2 norm. The select changes no value, but gives a vector of zeros a gradient of 0, as in
/// PyTorch, in place of NaN.
Value euclideanNorm(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  Value squares = sumSquares(graph, input, axes);
  return graph.unary(UnaryKind::Sqrt,
                     graph.keepWhere(graph.compare(Predicate::Ne, squares, 0), squares));
}

Value logSum(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  return graph.unary(UnaryKind::Log, graph.reduce(ReduceKind::Sum, input, axes));
}

/// Subtracts the maximum before `exp` so that it cannot overflow, unless the maximum is infinite.
Value logSumExp(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  Value highest = graph.reduce(ReduceKind::Max, input, axes);
  Value shift = graph.keepWhere(
      graph.compare(Predicate::Lt, graph.unary(UnaryKind::Abs, highest), HUGE_VAL), highest);
  return graph.add(logSum(graph, graph.unary(UnaryKind::Exp, graph.sub(input, shift)), axes),
                   shift);
}

template <Reducer Reduce>
Outputs convertReduce(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  auto axes = normalizeAxes(node.getStaticInts("axes", 1).value_or(SmallVector<int64_t>()), rank);
  if (axes.empty() && !node.getFlag("noop_with_empty_axes"))
    axes = llvm::to_vector(llvm::seq(rank));
  llvm::sort(axes);

  Type type = getElementType(input), working = widenHalf(type);
  bool needsFloats = llvm::is_contained<Reducer>({euclideanNorm, logSum, logSumExp}, Reduce);
  if (isBool(type))
    working = graph.builder.getIntegerType(8, /*isSigned=*/false);
  else if (needsFloats && isInteger(type))
    working = graph.builder.getF64Type();
  return dropAxes(node, graph.castBack(Reduce(graph, graph.cast(input, working), axes), type),
                  axes);
}

template <ReduceKind Kind>
Outputs convertArgExtreme(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  Shape shape = getShape(input);
  int64_t axis = node.getAxis(getRank(input));
  Dim length = std::exchange(shape[axis], 1);
  if (!node.facts.isLessOrEqual(1, length))
    node.facts.requireLessOrEqual(min(product(shape), 1), length, "the axis must not be empty");
  return dropAxes(node, graph.argExtreme(Kind, input, axis, node.getFlag("select_last_index")),
                  axis);
}

template <ReduceKind Kind>
Outputs convertCumulative(Node &node) {
  GraphBuilder &graph = node.graph;
  Value x = node.getInput(0);
  int64_t axis = normalizeAxis(node.getConstantInput(1), getRank(x));
  auto orient = [&](Value value) {
    return node.getInt("reverse") ? graph.flip(value, axis) : value;
  };
  x = orient(x);
  if (node.getInt("exclusive")) {
    Shape shape = getShape(x);
    Dim length = std::exchange(shape[axis], 1);
    Value neutral = graph.filled(Kind == ReduceKind::Product, shape, getElementType(x));
    x = graph.narrow(graph.concat({neutral, x}, axis), axis, 0, length);
  }
  return orient(graph.cumulate(Kind, x, axis));
}

Outputs convertLpNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0), wide = graph.cast(input, widenHalf(getElementType(input)));
  int64_t axis = node.getAxis(getRank(input)), order = node.getInt("p");
  if (order != 1 && order != 2)
    refuse(DiagnosticCode::UnsupportedAttribute, "'p' must be 1 or 2, but is {0}", order);
  Value norm = (order == 1 ? sumMagnitudes : euclideanNorm)(graph, wide, axis);
  norm = graph.select(graph.compare(Predicate::Eq, norm, 0), graph.splat(1, norm), norm);
  return graph.castBack(graph.div(wide, norm), getElementType(input));
}

} // namespace

void registerReductionOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"ArgMax", convertArgExtreme<ReduceKind::Max>},
      {"ArgMin", convertArgExtreme<ReduceKind::Min>},
      {"CumProd", convertCumulative<ReduceKind::Product>},
      {"CumSum", convertCumulative<ReduceKind::Sum>},
      {"LpNormalization", convertLpNormalization},
      {"ReduceL1", convertReduce<sumMagnitudes>},
      {"ReduceL2", convertReduce<euclideanNorm>},
      {"ReduceLogSum", convertReduce<logSum>},
      {"ReduceLogSumExp", convertReduce<logSumExp>},
      {"ReduceMax", convertReduce<reduce<ReduceKind::Max>>},
      {"ReduceMean", convertReduce<average>},
      {"ReduceMin", convertReduce<reduce<ReduceKind::Min>>},
      {"ReduceProd", convertReduce<reduce<ReduceKind::Product>>},
      {"ReduceSum", convertReduce<reduce<ReduceKind::Sum>>},
      {"ReduceSumSquare", convertReduce<sumSquares>},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
