#include "lib/Onnx/Training/ImportForTraining.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/State.h"
#include "lib/Onnx/GraphImporter.h"
#include "lib/Onnx/ImportVariants.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Training/Adapters/TorchNames.h"
#include "lib/Onnx/Training/ExportOnnx.h"
#include "lib/Onnx/Training/RenamedWeights.h"
#include "lib/Support/Numbers.h"

namespace dropforge {
namespace {

/// Parses the option `loss`. Returns the kind of loss, and the position of the output that it
/// reads.
std::pair<Loss, int64_t> parseLoss(StringRef text, const onnx::GraphProto &graph) {
  if (text.consume_front("output:")) {
    auto names = llvm::map_to_vector(graph.output(), [](auto &output) { return output.name(); });
    if (const auto *found = llvm::find(names, text); found != names.end())
      return {Loss::Output, found - names.begin()};
    refuse(DiagnosticCode::InvalidOption, "the loss names the output {0}, but the model has {1}",
           quote(text), llvm::join(llvm::map_range(names, quote), ", "));
  }
  for (Loss loss : {Loss::CrossEntropy, Loss::Mse, Loss::L1, Loss::Bce})
    if (text == getOptionName(loss))
      return {loss, 0};
  refuse(DiagnosticCode::InvalidOption,
         "the loss must be cross-entropy, mse, l1, bce or output:NAME, but is {0}", quote(text));
}

/// Reads the option `class_weights` as an `f64` vector.
ElementsAttr readClassWeights(Builder &builder, TensorReader &tensors, const ArrayValue &given) {
  if (given.shape.size() != 1)
    refuse(DiagnosticCode::InvalidOption, "{0} must be a vector, but has {1} axes",
           OptionId::classWeights, given.shape.size());
  bool isInteger = StringRef(given.elementType).contains("int") || given.elementType == "bool";
  if (!isInteger && !StringRef(given.elementType).contains("float"))
    refuse(DiagnosticCode::InvalidOption, "{0} must hold real numbers, but is {1}",
           OptionId::classWeights, printable(given.elementType));
  SmallVector<double> weights =
      isInteger ? llvm::to_vector_of<double>(tensors.read(given, builder.getI64Type()).toIntegers())
                : tensors.read(given, builder.getF64Type()).toFloats();
  for (auto [index, weight] : llvm::enumerate(weights))
    if (!std::isfinite(weight) || weight < 0)
      refuse(DiagnosticCode::InvalidOption,
             "{0} must be finite and not negative, but class {1} has {2}", OptionId::classWeights,
             index, toText(weight));
  if (llvm::all_of(weights, [](double weight) { return weight == 0; }))
    refuse(DiagnosticCode::InvalidOption, "{0} gives no class a weight above 0",
           OptionId::classWeights);
  return DenseElementsAttr::get(RankedTensorType::get(given.shape, builder.getF64Type()),
                                ArrayRef(weights));
}

/// Checks the options that only cross-entropy has, and records them in `training`.
void configureCrossEntropy(TrainingOp training, TensorReader &tensors,
                           const ImportOptions &options) {
  for (auto [option, isGiven] : {std::pair(OptionId::classAxis, options.classAxis.has_value()),
                                 {OptionId::labelSmoothing, options.labelSmoothing.has_value()},
                                 {OptionId::classWeights, options.classWeights.has_value()}})
    if (isGiven && training.getLoss() != Loss::CrossEntropy)
      refuse(DiagnosticCode::InvalidOption,
             "{0} applies only to cross-entropy, but the loss is {1}", option, quote(options.loss));
  Builder builder(training);
  double smoothing = options.labelSmoothing.value_or(0);
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1)
    refuse(DiagnosticCode::InvalidOption, "{0} must be in [0, 1], but is {1}",
           OptionId::labelSmoothing, toText(smoothing));
  if (smoothing > 0)
    training.setLabelSmoothingAttr(builder.getF64FloatAttr(smoothing));
  if (options.classWeights)
    training.setClassWeightsAttr(readClassWeights(builder, tensors, *options.classWeights));
}

/// Creates the `df.training` from the options.
TrainingOp declareTraining(OpBuilder &builder, const LoadedModel &model,
                           const ImportOptions &options) {
  auto [loss, output] = parseLoss(options.loss, model.proto.graph());
  std::optional<Optimizer> optimizer =
      options.optimizer.empty() ? Optimizer::AdamW : symbolizeOptimizer(options.optimizer);
  if (!optimizer)
    refuse(DiagnosticCode::InvalidOption, "the optimizer must be sgd, adam or adamw, but is {0}",
           quote(options.optimizer));
  std::optional<LossReduction> reduction = symbolizeLossReduction(options.lossReduction);
  if (!options.lossReduction.empty() &&
      reduction.value_or(LossReduction::Unknown) == LossReduction::Unknown)
    refuse(DiagnosticCode::InvalidOption, "the loss's reduction must be mean or sum, but is {0}",
           quote(options.lossReduction));
  return TrainingOp::create(builder, builder.getUnknownLoc(), loss, output,
                            options.classAxis.value_or(-1), *optimizer, nullptr, nullptr,
                            LossReduction::Mean,
                            reduction ? builder.getAttr<LossReductionAttr>(*reduction) : nullptr,
                            /*label_smoothing=*/nullptr, /*class_weights=*/nullptr);
}

void remarkOnFrozen(Location location, ArrayRef<FrozenTensor> frozen) {
  if (frozen.empty())
    return;
  InFlightDiagnostic remark = emitRemark(location) << DiagnosticCode::FrozenWeight;
  remark << quote(frozen.front().name) << " is not trained, since " << frozen.front().reason;
  if (frozen.size() > 1)
    remark << "; the compiler's report lists " << frozen.size() - 1 << " more";
}

/// Gives `training` the outline of the ONNX export, and creates a `df.frozen` for each initializer
/// that this lacks. Those include each weight that a checkpoint holds, or an export merges into.
void declareExport(OpBuilder &builder, TrainingOp training, LoadedModel &model,
                   const MaskDropouts &maskDropouts, ArrayRef<Adapter> adapters) {
  llvm::StringSet<> replaced;
  replaced.insert_range(model.signature.replaced);
  llvm::StringSet<> leftOut = replaced;
  for (const Adapter &adapter : adapters)
    if (adapter.canMerge())
      leftOut.insert(adapter.layer.front().weight);
  OnnxExport file(model, maskDropouts, leftOut);
  if (auto bytes = std::make_shared<std::string>(std::move(file.outline)); !bytes->empty())
    training.setOnnxAttr(
        HostTensor(builder.getI8Type(), int64_t(bytes->size()), bytes->data(), bytes)
            .toAttribute());
  if (std::vector<std::string> files = model.tensors.listFiles(); !files.empty())
    training.setDataFilesAttr(builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(files)));
  for (const auto &[name, value] : file.frozen)
    FrozenOp::create(builder, training.getLoc(), name, value.toAttribute(),
                     replaced.contains(name));
}

void declareAdapter(OpBuilder &builder, const Adapter &adapter, const ImportOptions &options) {
  const Product &product = adapter.layer.front();
  AdapterOp::create(builder, builder.getUnknownLoc(), adapter.layer.name, product.weight,
                    llvm::APFloat(adapter.alpha), llvm::APFloat(options.loraDropout.value_or(0)),
                    adapter.canMerge() ? builder.getF64FloatAttr(adapter.getMergeScale()) : nullptr,
                    product.isTransposed);
}

} // namespace

void importForTraining(ModuleOp module, LoadedModel &model, ImportOptions options) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  TrainingOp training = declareTraining(builder, model, options);
  hoistConstantNodes(model);
  findRenamedWeights(module.getLoc(), model, options);
  TrainedAdapters adapters(module, model, options);
  configureCrossEntropy(training, model.tensors, options);
  const onnx::GraphProto &graph = model.proto.graph();
  auto tryImport = [&](const Variables &variables, UseTracer &tracer) {
    model.variables = variables;
    traceGraph(module, model, options, graph.output(int(training.getOutput())).name(), tracer);
  };
  model.variables = chooseVariables(module.getLoc(), graph, model.signature, options,
                                    adapters.getParameterNames(), tryImport);
  remarkOnFrozen(module.getLoc(), model.variables.frozen);
  ImportedGraph main = importForInference(module, model);
  Variant variant = model.onlyVariant;
  importGraph(module, forwardName, model, options, variant);
  if (options.ranks.empty())
    warnAboutRanks(variant.choices);
  if (auto draws = main.function.getOps<RandomOp>(); !draws.empty())
    emitWarning((*draws.begin()).getLoc())
        << DiagnosticCode::ActiveInInference
        << "this draw is not a dropout, so evaluation and the exported model stay random";

  builder.setInsertionPointAfter(training);
  llvm::StringMap<TorchName> torchNames = findTorchNames(model, adapters);
  for (auto [name, kind] : model.variables.kinds) {
    TorchName torch = torchNames.lookup(name);
    VariableOp::create(builder, module.getLoc(), kind, name,
                       model.signature.constants.at(name).toAttribute(), ArrayRef<int64_t>(),
                       torch.name.empty() ? nullptr : builder.getStringAttr(torch.name),
                       torch.isTransposed);
  }
  adapters.detach();
  declareExport(builder, training, model, main.maskDropouts, adapters.getAll());
  for (const Adapter &adapter : adapters.getAll())
    declareAdapter(builder, adapter, options);
}

} // namespace dropforge
