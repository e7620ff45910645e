// The converter for BatchNormalization, and the update of its running statistics in training.

#include "dropforge/IR/Ops/BatchNorm.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Whether the node normalises with the batch's statistics, as in training, or with the running
/// ones. The options decide, and otherwise the file.
bool usesBatchStatistics(Node &node) {
  const ImportOptions &options = node.state.options;
  if (options.batchNorm != BatchNormOption::ByMode)
    return options.batchNorm == BatchNormOption::Batch;
  bool isOnInFile = node.getVersion() >= 14 ? node.getFlag("training_mode")
                                            : node.hasOutput(1) && !node.getFlag("is_test");
  if (isOnInFile && options.mode == ModeOption::Auto)
    node.state.leftInTrainingMode["BatchNorm"].push_back(node.graph.location);
  return isOnInFile && options.mode != ModeOption::Inference;
}

/// Returns the next value of the running statistic `stored`, given the `batch`'s statistic.
Value buildMovingAverage(Node &node, Value stored, Value batch) {
  GraphBuilder &graph = node.graph;
  double momentum = node.getFloat("momentum");
  Value observed = graph.rebind(graph.cast(batch, getElementType(stored)), getElementCount(stored));
  observed = graph.reshape(observed, getShape(stored));
  return graph.add(graph.mul(stored, momentum), graph.mul(observed, 1 - momentum));
}

/// Returns the batch variance that goes into the running variance. ONNX specifies the biased
/// estimate, but PyTorch uses the unbiased one, so Dropforge's export of a PyTorch module marks its
/// nodes to ask for that.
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

/// Records the pending value of the running statistic at input `position`. If the model applies a
/// layer twice, the second update starts from the first one's result.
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
  Value &pending = node.state.pendingStatistics[name];
  pending = buildMovingAverage(node, pending ? pending : node.getInput(position), batch);
}

Outputs convertBatchNormalization(Node &node) {
  GraphBuilder &graph = node.graph;
  // With the old attribute `spatial` set to 0, each element of an example has its own statistics,
  // so it is treated as a channel.
  Value given = node.getInputOfRank(0, 2);
  bool isFlat =
      node.hasAttribute("spatial") && node.getInt("spatial") == 0 && getRank(node.getInput(1)) > 1;
  Value image = isFlat ? graph.flattenFrom(given, 1) : given;
  int64_t last = getRank(image) - 1;
  Type type = getElementType(image);
  Value input = graph.cast(graph.moveAxis(image, 1, last), widenHalf(type));
  auto perChannel = llvm::map_to_vector(llvm::seq(1, 5), [&](int position) {
    Value vector = node.getInputOfRank(position, 1);
    vector =
        node.requireShape(isFlat ? graph.flattenFrom(vector, 0) : vector, getShape(input).back(),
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
  if (node.state.variables.updated.contains(node.getInputName(3))) {
    updateStatistic(node, 3, norm.getMean());
    updateStatistic(node, 4, variance);
  }
  return {finish(norm.getOutput()), buildMovingAverage(node, node.getInput(3), norm.getMean()),
          buildMovingAverage(node, node.getInput(4), variance)};
}

} // namespace

void registerBatchNormOps(OpRegistry &registry) {
  registry.add(onnxDomain, {"BatchNormalization", convertBatchNormalization});
}

} // namespace dropforge
