// Normalisations.

#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// Applies the inputs from 1 on, as a gain and a shift that broadcast.
Value applyAffine(Node &node, Value result) {
  for (auto [position, kind] : {std::pair(1, BinaryKind::Mul), std::pair(2, BinaryKind::Add)})
    if (node.hasInput(position)) {
      requireSameElementType({result, node.getInput(position)});
      result =
          node.graph.binary(kind, result, node.expand(node.getInput(position), getShape(result)));
    }
  return result;
}

Value buildInverseDeviation(Node &node, Value variance) {
  GraphBuilder &graph = node.graph;
  return graph.reciprocal(
      graph.unary(UnaryKind::Sqrt, graph.add(variance, node.getFloat("epsilon"))));
}

Outputs convertLayerNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  int64_t axis = node.getAxis(getRank(input));
  Value rows =
      graph.create<LayerNormOp>(graph.flattenFrom(input, axis), APFloat(node.getFloat("epsilon")));
  Value result = applyAffine(node, graph.reshape(rows, getShape(input)));
  if (node.getOutputCount() == 1)
    return result;

  Type stash = node.getType("stash_type");
  auto [mean, variance] =
      graph.moments(graph.cast(input, stash), llvm::to_vector(llvm::seq(axis, getRank(input))));
  return {result, mean, buildInverseDeviation(node, variance)};
}

Outputs convertRMSNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0);
  input = graph.cast(input, widenHalf(getElementType(input)));
  int64_t axis = node.getAxis(getRank(input));
  Value meanSquare = graph.reduce(ReduceKind::Mean, graph.square(input),
                                  llvm::to_vector(llvm::seq(axis, getRank(input))));
  Value result = graph.mul(input, buildInverseDeviation(node, meanSquare));
  return applyAffine(node, graph.castBack(result, getElementType(node.getFloatInput(1))));
}

/// Normalises each of the `groups` of channels, and then scales and shifts each of its `parts`.
Value buildGroupNorm(Node &node, const Dim &groups, const Dim &parts) {
  GraphBuilder &graph = node.graph;
  requireSameElementType(node.getInputs());
  Shape shape = getShape(node.getInput(0));
  Dim perImage = product(ArrayRef(shape).drop_front());
  Value rows = graph.reshape(node.getInput(0), {shape[0], groups, floorDiv(perImage, groups)});
  Value result = graph.create<LayerNormOp>(rows, APFloat(node.getFloat("epsilon")));
  result = graph.reshape(result, {shape[0], parts, floorDiv(perImage, parts)});
  for (auto [position, kind] : {std::pair(1, BinaryKind::Mul), std::pair(2, BinaryKind::Add)}) {
    Value vector = node.conform(node.getInput(position), parts,
                                "each parameter must match the input's channels");
    result = graph.binary(kind, result, graph.unsqueeze(vector, 1));
  }
  return graph.reshape(result, shape);
}

Outputs convertInstanceNormalization(Node &node) {
  Dim channels = getShape(node.getFloatInput(0, 2))[1];
  if (channels == 0)
    return node.getInput(0);
  return buildGroupNorm(node, channels, channels);
}

Outputs convertGroupNormalization(Node &node) {
  Dim channels = getShape(node.getFloatInput(0, 2))[1];
  int64_t groups = node.getInt("num_groups");
  if (groups < 1 || channels == 0 || mod(channels, groups) != 0)
    refuse("'num_groups' must divide the {0} channels, but is {1}", channels.str(), groups);
  return buildGroupNorm(node, groups, node.getVersion() < 21 ? groups : channels);
}

/// ONNX's own definition subtracts two mean squares, which cancel for data far from zero.
Outputs convertMeanVarianceNormalization(Node &node) {
  constexpr double epsilon = 1e-9;
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0), x = graph.cast(input, widenHalf(getElementType(input)));
  SmallVector<int64_t> axes = node.getInts("axes");
  axes = axes.empty() ? llvm::to_vector_of<int64_t>(llvm::seq(getRank(x)))
                      : normalizeAxes(axes, getRank(x));
  auto [mean, variance] = graph.moments(x, axes);
  Value deviation = graph.add(graph.unary(UnaryKind::Sqrt, variance), epsilon);
  return graph.castBack(graph.div(graph.sub(x, mean), deviation), getElementType(input));
}

Outputs convertLRN(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 2), x = graph.cast(input, widenHalf(getElementType(input)));
  int64_t size = node.getInt("size");
  if (size < 1 || size > INT16_MAX)
    refuse("'size' must be in [1, {0}], but is {1}", INT16_MAX, size);
  Value padded = graph.padAxis(x, 1, (size - 1) / 2, size / 2), sum;
  for (int64_t tap : llvm::seq(size)) {
    Value square = graph.square(graph.narrow(padded, 1, tap, getShape(x)[1]));
    sum = sum ? graph.add(sum, square) : square;
  }
  Value base =
      graph.add(graph.mul(sum, node.getFloat("alpha") / double(size)), node.getFloat("bias"));
  // The usual exponent is two square roots, which are many times faster than `pow`.
  Value root = graph.unary(UnaryKind::Sqrt, base);
  Value divisor = node.getFloat("beta") == 0.75
                      ? graph.mul(root, graph.unary(UnaryKind::Sqrt, root))
                      : graph.pow(base, node.getFloat("beta"));
  return graph.castBack(graph.div(x, divisor), getElementType(input));
}

bool usesBatchStatistics(Node &node) {
  const ImportOptions &options = node.state.options;
  if (options.batchNorm != BatchNormOption::ByMode)
    return options.batchNorm == BatchNormOption::Batch;
  bool isOnInFile = node.getVersion() >= 14 ? node.getFlag("training_mode")
                                            : node.hasOutput(1) && !node.getFlag("is_test");
  if (isOnInFile && options.mode == ModeOption::Auto)
    node.state.leftInTraining["BatchNorm"].push_back(node.graph.location);
  return isOnInFile && options.mode != ModeOption::Inference;
}

Value moveStatistic(Node &node, Value stored, Value batch) {
  GraphBuilder &graph = node.graph;
  double momentum = node.getFloat("momentum");
  Value fresh = graph.rebind(graph.cast(batch, getElementType(stored)), getElementCount(stored));
  fresh = graph.reshape(fresh, getShape(stored));
  return graph.add(graph.mul(stored, momentum), graph.mul(fresh, 1 - momentum));
}

/// The variance that the running variance moves towards. ONNX uses the biased estimate. The export
/// of a PyTorch module marks its nodes, since PyTorch uses the unbiased one.
Value estimateVariance(Node &node, BatchNormTrainingOp norm) {
  if (!node.hasMetadata("dropforge.unbiased_variance"))
    return norm.getVariance();
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(norm.getInput());
  Dim count = product(ArrayRef(shape).drop_back());
  Type type = getElementType(norm.getVariance());
  Value correction = graph.div(graph.size(count, type), graph.size(max(count - 1, 1), type));
  return graph.mul(norm.getVariance(), correction);
}

/// A layer that the model applies twice moves its statistics twice.
void updateStatistic(Node &node, size_t position, Value batch) {
  StringRef name = node.getInputName(position);
  if (node.state.isInLoopOrBranch())
    refuse(DiagnosticCode::NotTrainable,
           "the running statistic {0} cannot be updated in a loop or a branch; compile with {1}",
           quote(name), FixIt(OptionId::batchNorm, "running"));
  const auto &kinds = node.state.variables.kinds;
  if (!kinds.contains(name) || kinds.lookup(name) != VariableKind::Statistic)
    refuse(DiagnosticCode::NotTrainable,
           "the running statistic {0} cannot be updated, since it is not a float32 or float64 "
           "initializer of this layer alone; export the model without optimisations, or compile "
           "with {1}",
           quote(name), FixIt(OptionId::batchNorm, "running"));
  Value &fresh = node.state.pendingStatistics[name];
  fresh = moveStatistic(node, fresh ? fresh : node.getInput(position), batch);
}

Outputs convertBatchNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  // Without `spatial`, each element of an example is a channel of its own.
  Value given = node.getInputOfRank(0, 2);
  bool isFlat = node.has("spatial") && node.getInt("spatial") == 0 && getRank(node.getInput(1)) > 1;
  Value image = isFlat ? graph.flattenFrom(given, 1) : given;
  int64_t last = getRank(image) - 1;
  Type type = getElementType(image);
  Value input = graph.cast(graph.moveAxis(image, 1, last), widenHalf(type));
  auto perChannel = llvm::map_to_vector(llvm::seq(1, 5), [&](int position) {
    Value vector = node.getInputOfRank(position, 1);
    vector = node.conform(isFlat ? graph.flattenFrom(vector, 0) : vector, getShape(input).back(),
                          "each parameter must match the input's channels");
    return graph.cast(vector, getElementType(input));
  });
  auto finish = [&](Value result) {
    return graph.reshape(graph.moveAxis(graph.castBack(result, type), last, 1), getShape(given));
  };
  APFloat epsilon(node.getFloat("epsilon"));
  if (!usesBatchStatistics(node))
    return {finish(graph.create<BatchNormOp>(input, perChannel[0], perChannel[1], perChannel[2],
                                             perChannel[3], epsilon)),
            node.getInput(3), node.getInput(4)};

  auto norm = BatchNormTrainingOp::create(graph.builder, graph.location, input, perChannel[0],
                                          perChannel[1], epsilon);
  Value variance = estimateVariance(node, norm);
  if (node.state.variables.moving.contains(node.getInputName(3))) {
    updateStatistic(node, 3, norm.getMean());
    updateStatistic(node, 4, variance);
  }
  return {finish(norm.getOutput()), moveStatistic(node, node.getInput(3), norm.getMean()),
          moveStatistic(node, node.getInput(4), variance)};
}

} // namespace

void addNormalizationConverters(ConverterTable &table) {
  table.insert({
      {"BatchNormalization", convertBatchNormalization},
      {"GroupNormalization", convertGroupNormalization},
      {"InstanceNormalization", convertInstanceNormalization},
      {"LayerNormalization", convertLayerNormalization},
      {"LRN", convertLRN},
      {"MeanVarianceNormalization", convertMeanVarianceNormalization},
      {"RMSNormalization", convertRMSNormalization},
  });
}

} // namespace dropforge
