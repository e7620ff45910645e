// Groups a model's products into the layers that can each have one adapter, and names those.
//
// Exporters often rename a weight, to `onnx::MatMul_123` or `val_7`. The layer's name in PyTorch
// then survives in the name or the metadata of its node. The names depend only on the file, and not
// on any option, so the names in a checkpoint find the same layers again.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_LAYERS_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_LAYERS_H

#include "lib/Onnx/Training/Adapters/Products.h"

namespace dropforge {

struct Layer {
  /// Such as `model.layers.0.self_attn.q_proj`. No other layer has it.
  std::string name;
  /// Whether `name` is the path of a module in the model that was exported.
  bool isModulePath;
  /// They all multiply by one weight in the same way.
  SmallVector<Product, 1> products;
  /// If there are several products: a layer for each alone, in case a glob matches only some.
  std::vector<Layer> parts = {};

  const Product &front() const { return products.front(); }
};

std::vector<Layer> findLayers(LoadedModel &model);

/// The path in PyTorch's model of the module that `node` was exported from, or empty.
std::string findModulePath(const onnx::NodeProto &node);

/// Whether nothing but the layer's products reads its weight, so that changing the weight changes
/// only them.
bool ownsWeight(const Layer &layer, const llvm::StringMap<int> &readCounts);
/// How often each tensor is an input of a node or an output of a graph.
llvm::StringMap<int> countReads(onnx::GraphProto &graph);

} // namespace dropforge

#endif
