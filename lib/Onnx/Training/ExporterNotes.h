// What a file's exporter has recorded about the roles of its initializers.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_EXPORTERNOTES_H
#define DROPFORGE_LIB_ONNX_TRAINING_EXPORTERNOTES_H

#include "lib/Onnx/File/ModelFile.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

struct ExporterNotes {
  explicit ExporterNotes(const onnx::GraphProto &graph);

  /// The names of the original model's tensors. Empty if the exporter does not list them.
  llvm::StringSet<> parameters, buffers;
  /// The names of buffers, of literals in the model's code, and of what was folded from those
  /// alone.
  llvm::StringSet<> constants;
  /// Whether a parameter or a buffer is no longer an initializer, as happens when two are merged.
  bool hasLostTensors = false;
};

} // namespace dropforge

#endif
