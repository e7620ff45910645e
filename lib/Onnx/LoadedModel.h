// The first half of an import, which builds no IR: from a file's bytes to a normalised graph whose
// ops are all in the registry, and whose initializers have been read.

#ifndef DROPFORGE_LIB_ONNX_LOADEDMODEL_H
#define DROPFORGE_LIB_ONNX_LOADEDMODEL_H

#include "dropforge/Onnx/Import.h"
#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/Shapes/Variant.h"
#include "lib/Onnx/State/StatePairs.h"
#include "lib/Onnx/Training/ChooseParameters.h"
#include "lib/Onnx/Training/InsertDropout.h"

namespace dropforge {

/// A model that is ready to be imported, any number of times.
struct LoadedModel {
  /// With `onlyNode`, the graph is first cut down to its node at that position.
  LoadedModel(MLIRContext *context, const OnnxSource &source, const ImportOptions &options,
              std::optional<size_t> onlyNode = std::nullopt);

  /// Its local functions are inlined, and its initializers' raw bytes have moved to `signature`.
  onnx::ModelProto proto;
  Opsets opsets;
  TensorReader tensors;
  Signature signature;
  std::vector<StatePair> states;
  InsertedDropouts insertedDropouts;
  /// The initializers that an import reads as state. Empty unless the model is being trained.
  Variables variables;
  /// The variant to import if there can be only one, as in training.
  Variant onlyVariant;
};

} // namespace dropforge

#endif
