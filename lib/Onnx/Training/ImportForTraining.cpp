#include "lib/Onnx/Training/ImportForTraining.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/State.h"
#include "lib/Onnx/GraphImporter.h"
#include "lib/Onnx/ImportVariants.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Training/ExportOnnx.h"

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

/// Creates the `df.training` from the options.
TrainingOp declareTraining(OpBuilder &builder, const LoadedModel &model,
                           const ImportOptions &options) {
  auto [loss, output] = parseLoss(options.loss, model.proto.graph());
  std::optional<Optimizer> optimizer =
      options.optimizer.empty() ? Optimizer::AdamW : symbolizeOptimizer(options.optimizer);
  if (!optimizer)
    refuse(DiagnosticCode::InvalidOption, "the optimizer must be sgd, adam or adamw, but is {0}",
           quote(options.optimizer));
  if (options.classAxis && loss != Loss::CrossEntropy)
    refuse(DiagnosticCode::InvalidOption, "{0} applies only to cross-entropy, but the loss is {1}",
           OptionId::classAxis, quote(options.loss));
  std::optional<LossReduction> reduction = symbolizeLossReduction(options.lossReduction);
  if (!options.lossReduction.empty() &&
      reduction.value_or(LossReduction::Unknown) == LossReduction::Unknown)
    refuse(DiagnosticCode::InvalidOption, "the loss's reduction must be mean or sum, but is {0}",
           quote(options.lossReduction));
  return TrainingOp::create(builder, builder.getUnknownLoc(), loss, output,
                            options.classAxis.value_or(-1), *optimizer, nullptr, nullptr,
                            LossReduction::Mean,
                            reduction ? builder.getAttr<LossReductionAttr>(*reduction) : nullptr);
}

void remarkOnFrozen(Location location, ArrayRef<FrozenTensor> frozen) {
  if (frozen.empty())
    return;
  InFlightDiagnostic remark = emitRemark(location) << DiagnosticCode::FrozenWeight;
  remark << quote(frozen.front().name) << " is not trained, since " << frozen.front().reason;
  if (frozen.size() > 1)
    remark << "; the compiler's report lists " << frozen.size() - 1 << " more";
}

} // namespace

void importForTraining(ModuleOp module, LoadedModel &model, const ImportOptions &options) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  TrainingOp training = declareTraining(builder, model, options);
  const onnx::GraphProto &graph = model.proto.graph();
  auto tryImport = [&](const Variables &variables, UseTracer &tracer) {
    model.variables = variables;
    traceGraph(module, model, options, graph.output(int(training.getOutput())).name(), tracer);
  };
  model.variables = chooseVariables(module.getLoc(), graph, model.signature, options, tryImport);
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

  auto file = std::make_shared<OnnxExport>(model, main.maskDropouts);
  if (file->fitsOneFile())
    training.setOnnxAttr(
        HostTensor(builder.getI8Type(), int64_t(file->bytes.size()), file->bytes.data(), file)
            .toAttribute());
  // A frozen weight that the options replaced differs from the ONNX file's. The module keeps it, so
  // that its checkpoints can include it.
  NamedAttrList replaced;
  for (StringRef name : model.signature.replaced)
    if (!model.variables.kinds.contains(name))
      replaced.append(name, model.signature.constants.at(name).toAttribute());
  if (!replaced.empty())
    training.setReplacedAttr(replaced.getDictionary(module.getContext()));
  builder.setInsertionPointAfter(training);
  for (auto [name, kind] : model.variables.kinds)
    VariableOp::create(builder, module.getLoc(), kind, name,
                       model.signature.constants.at(name).toAttribute(), ArrayRef<int64_t>(),
                       file->holes.lookup(name));
}

} // namespace dropforge
