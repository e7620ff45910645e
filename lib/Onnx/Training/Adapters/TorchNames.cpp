#include "lib/Onnx/Training/Adapters/TorchNames.h"

#include "lib/Support/Adapters.h"

namespace dropforge {
namespace {

/// The prefix that all `layers` have because the model was exported inside a wrapper. A model of
/// Hugging Face's that has a module named `model` also has a head beside that.
StringRef findWrapperPrefix(ArrayRef<Layer> layers) {
  SmallVector<StringRef> paths;
  for (const Layer &layer : layers)
    if (layer.isModulePath)
      paths.push_back(layer.name);
  if (paths.empty())
    return "";
  StringRef prefix;
  for (size_t before = -1; before != prefix.size();) {
    before = prefix.size();
    for (StringRef wrapper : {"model.", "module.", "_orig_mod.", "auto_model.", "0.auto_model."})
      if (std::string longer = (prefix + wrapper).str();
          llvm::all_of(paths, [&](StringRef path) { return path.starts_with(longer); }))
        prefix = paths.front().take_front(longer.size());
  }
  return prefix;
}

class TorchNamer {
public:
  TorchNamer(const LoadedModel &model, ArrayRef<Layer> layers)
      : model(model), wrapper(findWrapperPrefix(layers)) {
    for (const Layer &layer : layers)
      if (layer.isModulePath)
        layersByName[layer.name] = &layer;
  }

  void addAdapter(const Layer &layer) {
    if (layer.isModulePath)
      for (const char *suffix : {adapterSuffixA, adapterSuffixB})
        add(layer.name + suffix, layer.name, std::string(suffix) + ".weight");
  }

  /// Names the weight and the bias of the module at `path`, if it has no frozen one.
  void addModule(const std::string &path) {
    const Layer *layer = layersByName.lookup(path);
    std::string weight = layer ? layer->front().weight : path + ".weight", bias = path + ".bias";
    auto isTrained = [&](StringRef name) { return model.variables.kinds.contains(name); };
    if (!isTrained(weight) || (model.signature.constants.contains(bias) && !isTrained(bias)))
      return;
    // An exporter renames a weight when it transposes it.
    add(weight, path, ".weight",
        layer && layer->front().isTransposed && weight != path + ".weight");
    add(bias, path, ".bias");
  }

  llvm::StringMap<TorchName> names;

private:
  void add(StringRef variable, StringRef path, StringRef suffix, bool isTransposed = false) {
    path.consume_front(wrapper);
    std::string name = (path + suffix).str();
    // The builder of onnxruntime-genai renames the attention, and may join its three projections.
    if (model.proto.producer_name() == "onnxruntime-genai") {
      if (path.ends_with(".qkv_proj"))
        return;
      if (auto [block, rest] = StringRef(name).split(".attn."); !rest.empty())
        name = (block + ".self_attn." + rest).str();
    }
    names[variable] = {name, isTransposed};
  }

  const LoadedModel &model;
  StringRef wrapper;
  llvm::StringMap<const Layer *> layersByName;
};

} // namespace

llvm::StringMap<TorchName> findTorchNames(const LoadedModel &model,
                                          const TrainedAdapters &adapters) {
  if (adapters.getAll().empty())
    return {};
  TorchNamer namer(model, adapters.getLayers());
  for (const Adapter &adapter : adapters.getAll())
    namer.addAdapter(adapter.layer);
  for (StringRef name : model.variables.kinds.keys())
    if (name.consume_back(".weight") && !name.ends_with(".MatMul"))
      namer.addModule(name.str());
  for (const Layer &layer : adapters.getLayers())
    if (layer.isModulePath)
      namer.addModule(layer.name);
  return std::move(namer.names);
}

} // namespace dropforge
