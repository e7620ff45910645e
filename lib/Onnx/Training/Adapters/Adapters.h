// Low-rank adapters (LoRA), as a rewrite of a loaded model's graph.
//
// A model with adapters has two forms. As it is deployed, each adapter is merged into its float
// weight, or has its own nodes beside a quantised one. As it trains, all adapters have their own
// nodes, the products on integers are in the QDQ form, which has gradients, and any KV caches are
// empty.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_ADAPTERS_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_ADAPTERS_H

#include "lib/Onnx/Training/Adapters/ChooseAdapters.h"

namespace dropforge {

/// Gives the model the adapters of the option `weights`, if there are any, in their deployed form.
void deployAdapters(Location location, LoadedModel &model, const ImportOptions &options);

/// The adapters of a model that trains, of which there may be none.
class TrainedAdapters {
public:
  /// Adds the adapters' parameters as initializers, and brings the graph into the form that trains.
  TrainedAdapters(ModuleOp module, LoadedModel &model, const ImportOptions &options);

  /// Brings the graph into the deployed form, though it leaves the merging to the runtime.
  void detach();

  ArrayRef<Adapter> getAll() const { return adapters; }
  /// All layers of the model, with an adapter or without. Empty if there are no adapters.
  ArrayRef<Layer> getLayers() const { return layers; }
  const llvm::StringSet<> &getParameterNames() const { return parameterNames; }

private:
  std::vector<Layer> layers;
  std::vector<Adapter> adapters;
  llvm::StringSet<> parameterNames;
  std::optional<GraphEditor> trainingEdits;
  std::vector<ModelInput> deployedInputs;
};

} // namespace dropforge

#endif
