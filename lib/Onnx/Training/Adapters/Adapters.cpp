#include "lib/Onnx/Training/Adapters/Adapters.h"

#include "lib/Onnx/Training/Adapters/AttachAdapter.h"
#include "lib/Onnx/Training/Adapters/EmptyCaches.h"
#include "lib/Onnx/Training/Adapters/ExpandProducts.h"
#include "lib/Onnx/Training/ExportOnnx.h"
#include "lib/Support/Adapters.h"

namespace dropforge {
namespace {

bool hasAdapters(const LoadedModel &model, const ImportOptions &options) {
  return !options.lora.empty() || !model.signature.adapterWeights.empty();
}

/// Gives the layer a weight of its own, so that merging leaves the other readers as they are. An
/// example is a head that is tied to an embedding. Until then the two share their bytes.
void untieWeight(GraphEditor &editor, Layer &layer) {
  HostTensor value = editor.model.signature.constants.at(layer.front().weight);
  std::string copy = editor.addConstant(layer.name + ".merged_weight", value);
  for (Product &product : layer.products) {
    std::string name = product.weight = copy;
    for (const onnx::NodeProto *step : product.path) {
      onnx::NodeProto &twin = editor.add(*product.graph, copy, step->op_type(), {name});
      *twin.mutable_attribute() = step->attribute();
      name = twin.output(0);
    }
    product.node->set_input(product.weightInput, name);
  }
}

void addParameters(LoadedModel &model, const Adapter &adapter) {
  for (auto [suffix, value] :
       {std::pair(adapterSuffixA, &adapter.a), {adapterSuffixB, &adapter.b}}) {
    std::string name = adapter.layer.name + suffix;
    model.signature.constants.try_emplace(name, *value);
    onnx::TensorProto &initializer = *model.proto.mutable_graph()->add_initializer();
    initializer.set_name(name);
    initializer.mutable_dims()->Add(value->getShape().begin(), value->getShape().end());
  }
}

/// Makes the edits that both forms of the model have.
void prepareGraph(LoadedModel &model, MutableArrayRef<Adapter> adapters, double dropout,
                  bool merges = true) {
  llvm::StringMap<int> readCounts = countReads(*model.proto.mutable_graph());
  for (const Adapter &adapter : adapters)
    addParameters(model, adapter);
  GraphEditor editor(model);
  for (Adapter &adapter : adapters) {
    if (!merges || !adapter.canMerge())
      attachAdapter(editor, adapter, dropout);
    else if (!ownsWeight(adapter.layer, readCounts))
      untieWeight(editor, adapter.layer);
  }
}

std::span<const float> getFloats(const HostTensor &tensor) {
  return {reinterpret_cast<const float *>(tensor.getBytes().data()),
          size_t(tensor.getElementCount())};
}

} // namespace

void deployAdapters(Location location, LoadedModel &model, const ImportOptions &options) {
  if (!hasAdapters(model, options))
    return;
  hoistConstantNodes(model);
  std::vector<Adapter> adapters =
      chooseAdapters(location, model.signature, findLayers(model), options, /*trains=*/false);
  // Rounding a merged weight would lose most of a small update.
  bool merges = options.quantize == QuantizeOption::None;
  prepareGraph(model, adapters, /*dropout=*/0, merges);
  if (!merges)
    return;
  for (const Adapter &adapter :
       llvm::make_filter_range(adapters, std::mem_fn(&Adapter::canMerge))) {
    HostTensor &weight = model.signature.constants.find(adapter.layer.front().weight)->second;
    HostTensor merged(weight.getElementType(), weight.getShape());
    weight.copyTo(merged);
    mergeAdapter({getFloats(adapter.a), getFloats(adapter.b), size_t(adapter.getRank()),
                  adapter.getMergeScale()},
                 merged.getMutableData(), DfElementType(getOnnxNumber(merged.getElementType())),
                 adapter.layer.front().isTransposed);
    weight = merged;
  }
}

TrainedAdapters::TrainedAdapters(ModuleOp module, LoadedModel &model,
                                 const ImportOptions &options) {
  if (!hasAdapters(model, options))
    return;
  layers = findLayers(model);
  adapters = chooseAdapters(module.getLoc(), model.signature, layers, options, /*trains=*/true);
  deployedInputs = model.signature.inputs;
  makeCachesEmpty(module, model);
  double dropout = options.loraDropout.value_or(0);
  prepareGraph(model, adapters, dropout);
  GraphEditor &editor = trainingEdits.emplace(model);
  for (const Adapter &adapter : adapters) {
    parameterNames.insert(adapter.layer.name + adapterSuffixA);
    parameterNames.insert(adapter.layer.name + adapterSuffixB);
    if (adapter.canMerge())
      attachAdapter(editor, adapter, dropout);
  }
  expandIntegerProducts(editor);
}

void TrainedAdapters::detach() {
  if (!trainingEdits)
    return;
  trainingEdits->undo();
  trainingEdits->model.signature.inputs = deployedInputs;
}

} // namespace dropforge
