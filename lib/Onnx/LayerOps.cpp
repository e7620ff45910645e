// Matrix products, normalisations and reductions.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// Multiplies operands of rank 2 or more, with broadcasting between their batch axes.
Value buildMatMul(Node &node, Value lhs, Value rhs) {
  requireSameElementType({lhs, rhs});
  Shape left = getShape(lhs), right = getShape(rhs);
  Dim depth = node.facts.requireEqual(left.back(), right[right.size() - 2],
                                      "the inner dimensions of " + toString(left) + " and " +
                                          toString(right) + " must match");
  left.back() = right[right.size() - 2] = depth;
  Shape batch = node.unify(ArrayRef(left).drop_back(2), ArrayRef(right).drop_back(2));
  auto expand = [&](Value value, ArrayRef<Dim> shape) {
    Shape target = batch;
    llvm::append_range(target, shape.take_back(2));
    return node.expand(node.graph.rebind(value, shape), target);
  };
  bool isShared = product(ArrayRef(right).drop_back(2)) == 1;
  rhs = isShared ? node.graph.reshape(node.graph.rebind(rhs, right), ArrayRef(right).take_back(2))
                 : expand(rhs, right);
  return node.graph.matmul(expand(lhs, left), rhs);
}

Outputs convertMatMul(Node &node) {
  GraphBuilder &graph = node.graph;
  Value lhs = node.getInputOfRank(0, 1), rhs = node.getInputOfRank(1, 1);
  bool isRow = getRank(lhs) == 1, isColumn = getRank(rhs) == 1;
  Value result = buildMatMul(node, isRow ? graph.reshape(lhs, {1, getElementCount(lhs)}) : lhs,
                             isColumn ? graph.reshape(rhs, {getElementCount(rhs), 1}) : rhs);
  Shape shape = getShape(result);
  if (isRow)
    shape.erase(shape.end() - 2);
  if (isColumn)
    shape.pop_back();
  return graph.reshape(result, shape);
}

Outputs convertGemm(Node &node) {
  GraphBuilder &graph = node.graph;
  Type type = getElementType(node.getInput(0));
  // Half precision could overflow before it is scaled.
  Type working = node.getFloat("alpha") == 1 && node.getFloat("beta") == 1 ? type : widenHalf(type);
  auto getOperand = [&](size_t position) {
    requireSameElementType({node.getInput(0), node.getInput(position)});
    return graph.cast(node.getInput(position), working);
  };
  auto getMatrix = [&](size_t position, StringRef transposed) {
    Value matrix = getOperand(position);
    if (getRank(matrix) != 2)
      refuse("input {0} must be a matrix, but has shape {1}", position, toString(getShape(matrix)));
    return node.getInt(transposed) ? graph.transpose(matrix, {1, 0}) : matrix;
  };
  auto scale = [&](Value value, StringRef name) {
    double factor = node.getFloat(name);
    if (!isFloat(value.getType()) && factor != double(int32_t(factor)))
      refuse("'{0}' must be whole for integer inputs, but is {1}", name, factor);
    return graph.mul(value, graph.splat(factor, value));
  };
  Value lhs = getMatrix(0, "transA"), rhs = getMatrix(1, "transB");
  Value result = scale(buildMatMul(node, lhs, rhs), "alpha");
  if (node.hasInput(2) && node.getFloat("beta") != 0)
    result = graph.add(result, node.expand(scale(getOperand(2), "beta"), getShape(result)));
  return graph.cast(result, type);
}

Outputs convertSoftmax(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = normalizeAxis(node.getInt("axis"), getRank(input)), last = getRank(input) - 1;
  // Before opset 13 a row spans every axis from `axis` on.
  if (node.getVersion() < 13)
    return graph.reshape(graph.create<SoftmaxOp>(graph.flattenFrom(input, axis)), getShape(input));
  return graph.moveAxis(graph.create<SoftmaxOp>(graph.moveAxis(input, axis, last)), last, axis);
}

/// The mean and the biased variance over `axes`, which keep a size of 1.
std::pair<Value, Value> buildMoments(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes) {
  Value mean = graph.reduce(ReduceKind::Mean, input, axes), centred = graph.sub(input, mean);
  return {mean, graph.reduce(ReduceKind::Mean, graph.mul(centred, centred), axes)};
}

Outputs convertLayerNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  Shape shape = getShape(input);
  int64_t axis = normalizeAxis(node.getInt("axis"), getRank(input));
  double epsilon = node.getFloat("epsilon");
  Value rows = graph.flattenFrom(input, axis);
  Value result = graph.reshape(graph.create<LayerNormOp>(rows, APFloat(epsilon)), shape);
  for (auto [position, kind] : {std::pair(1, BinaryKind::Mul), std::pair(2, BinaryKind::Add)})
    if (node.hasInput(position)) {
      requireSameElementType({input, node.getInput(position)});
      result = graph.binary(kind, result, node.expand(node.getInput(position), shape));
    }
  if (node.getOutputCount() == 1)
    return result;

  Type stash = convertElementType(graph.builder.getContext(), node.getInt("stash_type"));
  auto axes = llvm::to_vector(llvm::seq(axis, getRank(input)));
  auto [mean, variance] = buildMoments(graph, graph.cast(input, stash), axes);
  Value deviation = graph.unary(UnaryKind::Sqrt, graph.add(variance, graph.scalar(epsilon, stash)));
  return {result, mean, graph.div(graph.splat(1, deviation), deviation)};
}

/// The mean and the biased variance of each channel.
std::pair<Value, Value> buildBatchStatistics(GraphBuilder &graph, Value channelsLast) {
  auto axes = llvm::to_vector(llvm::seq(getRank(channelsLast) - 1));
  auto [mean, variance] = buildMoments(graph, channelsLast, axes);
  Dim channels = getShape(channelsLast).back();
  return {graph.reshape(mean, channels), graph.reshape(variance, channels)};
}

bool usesBatchStatistics(Node &node) {
  const ImportOptions &options = node.state.options;
  if (options.batchNorm != BatchNormOption::ByMode)
    return options.batchNorm == BatchNormOption::Batch;
  bool isOnInFile = node.getVersion() >= 14 ? node.getFlag("training_mode") : node.hasOutput(1);
  if (isOnInFile && options.mode == ModeOption::Auto)
    node.state.leftInTraining["BatchNorm"].push_back(node.graph.location);
  return isOnInFile && options.mode != ModeOption::Inference;
}

Outputs convertBatchNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  if (node.has("spatial") && node.getInt("spatial") == 0)
    refuse("'spatial' = 0 is not supported");
  int64_t last = getRank(node.getInputOfRank(0, 2)) - 1;
  Type type = getElementType(node.getInput(0));
  Value input = graph.cast(graph.moveAxis(node.getInput(0), 1, last), widenHalf(type));
  auto perChannel = llvm::map_to_vector(llvm::seq(1, 5), [&](int position) {
    Value vector = node.conform(node.getInput(position), getShape(input).back(),
                                "each parameter must match the input's channels");
    return graph.cast(vector, getElementType(input));
  });

  Value mean = perChannel[2], variance = perChannel[3];
  Outputs running = {node.getInput(3), node.getInput(4)};
  if (usesBatchStatistics(node)) {
    std::tie(mean, variance) = buildBatchStatistics(graph, input);
    double momentum = node.getFloat("momentum");
    for (auto [stored, batch] : llvm::zip(running, Outputs{mean, variance})) {
      Value fresh = graph.rebind(graph.cast(batch, getElementType(stored)), getShape(stored));
      stored = graph.add(graph.mul(stored, graph.splat(momentum, stored)),
                         graph.mul(fresh, graph.splat(1 - momentum, fresh)));
    }
  }
  Value result = graph.create<BatchNormOp>(input, perChannel[0], perChannel[1], mean, variance,
                                           APFloat(node.getFloat("epsilon")));
  return {graph.moveAxis(graph.cast(result, type), last, 1), running[0], running[1]};
}

template <ReduceKind Kind>
Outputs convertReduce(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t rank = getRank(input);
  auto axes = normalizeAxes(node.getStaticInts("axes", 1).value_or(SmallVector<int64_t>()), rank);
  if (axes.empty() && !node.getFlag("noop_with_empty_axes"))
    axes = llvm::to_vector(llvm::seq(rank));

  Type type = getElementType(input), working = type;
  if (isBool(type))
    working = graph.builder.getIntegerType(8, /*isSigned=*/false);
  else if (Kind == ReduceKind::Mean && isInteger(type))
    working = graph.builder.getF64Type();
  Value result = graph.cast(graph.reduce(Kind, graph.cast(input, working), axes), type);
  if (node.getInt("keepdims"))
    return result;
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(getShape(input)))
    if (!llvm::is_contained(axes, int64_t(axis)))
      kept.push_back(size);
  return graph.reshape(result, kept);
}

} // namespace

void addLayerConverters(ConverterTable &table) {
  table.insert({
      {"BatchNormalization", convertBatchNormalization},
      {"Gemm", convertGemm},
      {"LayerNormalization", convertLayerNormalization},
      {"MatMul", convertMatMul},
      {"ReduceMax", convertReduce<ReduceKind::Max>},
      {"ReduceMean", convertReduce<ReduceKind::Mean>},
      {"ReduceMin", convertReduce<ReduceKind::Min>},
      {"ReduceProd", convertReduce<ReduceKind::Product>},
      {"ReduceSum", convertReduce<ReduceKind::Sum>},
      {"Softmax", convertSoftmax},
  });
}

} // namespace dropforge
