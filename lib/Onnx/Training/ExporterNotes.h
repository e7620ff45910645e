// Reads the metadata in which PyTorch's exporter records which initializers were parameters,
// buffers and constants in the original model.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_EXPORTERNOTES_H
#define DROPFORGE_LIB_ONNX_TRAINING_EXPORTERNOTES_H

#include "lib/Onnx/File/GraphUtils.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

struct ExporterNotes {
  explicit ExporterNotes(const onnx::GraphProto &graph);

  /// The names of the original model's parameters and buffers. Both are empty if the file does not
  /// list them.
  llvm::StringSet<> parameters, buffers;
  /// The initializers that are not weights: buffers, literals in the model's code, and tensors that
  /// the exporter folded from only those.
  llvm::StringSet<> constants;
  /// Whether a listed parameter or buffer is missing from the initializers, as happens when the
  /// exporter merges two equal ones.
  bool hasLostTensors = false;
};

} // namespace dropforge

#endif
