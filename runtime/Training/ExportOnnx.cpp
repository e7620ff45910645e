#include "runtime/Training/ExportOnnx.h"

#include "lib/Support/Adapters.h"
#include "lib/Support/OnnxFile.h"
#include "lib/Support/PendingFile.h"
#include "runtime/Training/FrozenWeights.h"

#include <set>

namespace dropforge::runtime {
namespace {

/// Exports from a module that predates `DfExportInfo`. Its ONNX file is whole, but for a hole where
/// each variable's bytes belong.
void fillHoles(const Trainer &trainer, std::string_view model, std::ostream &os) {
  std::string buffer;
  size_t written = 0, variable = 0;
  for (const DfVariableInfo *stored : trainer.module.getStoredVariables()) {
    os << model.substr(written, stored->onnx_offset - written)
       << trainer.variables.readInto(DF_VALUE, variable++, buffer);
    written = stored->onnx_offset;
  }
  os << model.substr(written);
}

/// Lists the initializers that a module's outline lacks. They share one buffer, so each is valid
/// only until the next is read.
class Initializers {
public:
  explicit Initializers(const Trainer &trainer) : module(trainer.module), store(trainer.variables) {
    for (const DfAdapterInfo *adapter : module.getAdapters())
      if (adapter->is_merged) {
        mergedInto[adapter->weight] = adapter;
        mergedVariables.insert({find(*adapter, adapterSuffixA), find(*adapter, adapterSuffixB)});
      }
  }

  std::vector<TensorToStore> list() {
    std::vector<TensorToStore> tensors;
    for (size_t variable = 0; variable < store.getVariables().size(); ++variable) {
      const DfTensor &spec = store.getVariables()[variable].tensor;
      if (!mergedVariables.contains(variable))
        tensors.push_back(
            {spec.name,
             df_element_name(spec.type),
             {spec.shape, spec.shape + spec.rank},
             [this, variable] { return store.readInto(DF_VALUE, variable, buffer); }});
    }
    for (const DfFrozenInfo *weight : getFrozenWeights(module)) {
      TensorToStore &tensor = tensors.emplace_back(describeFrozenWeight(module, *weight, buffer));
      if (auto found = mergedInto.find(tensor.name); found != mergedInto.end())
        tensor.getBytes = [this, weight, found] { return readMerged(*weight, *found->second); };
    }
    return tensors;
  }

private:
  size_t find(const DfAdapterInfo &adapter, const char *suffix) const {
    return store.find((std::string(adapter.name) + suffix).c_str());
  }

  std::vector<float> readFloats(size_t variable) const {
    std::vector<float> values(df_tensor_size(&store.getVariables()[variable].tensor) /
                              sizeof(float));
    store.read(DF_VALUE, variable, values.data());
    return values;
  }

  std::string_view readMerged(const DfFrozenInfo &weight, const DfAdapterInfo &adapter) {
    size_t a = find(adapter, adapterSuffixA), b = find(adapter, adapterSuffixB);
    auto rank = size_t(store.getVariables()[a].tensor.shape[0]);
    readFrozenWeight(module, weight, buffer);
    mergeAdapter({readFloats(a), readFloats(b), rank, adapter.merge_scale}, buffer.data(),
                 DfElementType(weight.tensor->element_type), adapter.is_transposed);
    return buffer;
  }

  const Module &module;
  const VariableStore &store;
  std::map<std::string_view, const DfAdapterInfo *> mergedInto; ///< By the weight's name.
  std::set<size_t> mergedVariables;
  std::string buffer;
};

} // namespace

void requireOutline(const Module &module) {
  if (module.getDescriptor().training->onnx_bytes == 0)
    fail(DF_FILE_FAILED,
         "the module cannot export: it does not hold the model's own weights, since the compiler "
         "quantised them or they are too large; save a checkpoint, and compile the model's file "
         "with ",
         fixIt(OptionId::weights));
}

void exportOnnx(const Trainer &trainer, const std::string &path) {
  const DfDescriptor &descriptor = trainer.module.getDescriptor();
  const DfTrainingInfo &info = *descriptor.training;
  requireOutline(trainer.module);
  trainer.variables.requireFinite(path);
  std::string_view model(trainer.module.getWeights(info.onnx_offset), info.onnx_bytes);
  catchFileErrors([&] {
    if (trainer.module.getMigration())
      return writeDurably(path, [&](std::ostream &os) { fillHoles(trainer, model, os); });
    const DfExportInfo &files = *descriptor.export_info;
    Initializers initializers(trainer);
    OnnxFile(model, initializers.list())
        .save(path,
              std::vector<std::string>(files.data_files, files.data_files + files.data_file_count));
  });
}

} // namespace dropforge::runtime
