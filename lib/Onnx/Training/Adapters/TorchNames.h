// Finds the names that the trained tensors have in the PyTorch model which a file was exported
// from. The runtime needs them to save an adapter as PEFT loads it.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_TORCHNAMES_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_TORCHNAMES_H

#include "lib/Onnx/Training/Adapters/Adapters.h"

namespace dropforge {

struct TorchName {
  std::string name;
  /// Whether PyTorch has the transpose of the file's tensor.
  bool isTransposed = false;
};

/// Maps the names of the model's variables to PyTorch's, where those are known. PEFT saves a module
/// whole or not at all, so a tensor has none unless the rest of its module is trained too.
llvm::StringMap<TorchName> findTorchNames(const LoadedModel &model,
                                          const TrainedAdapters &adapters);

} // namespace dropforge

#endif
