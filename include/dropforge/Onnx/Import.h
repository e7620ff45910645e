// ONNX models to the df dialect, and to the ONNX that inference runs.

#ifndef DROPFORGE_ONNX_IMPORT_H
#define DROPFORGE_ONNX_IMPORT_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/Options.h"

namespace dropforge {

enum class OnnxSyntax : uint8_t { Binary, Text };

struct OnnxSource {
  StringRef contents;
  OnnxSyntax syntax;
  /// Where external weights are looked up. A model without one cannot have any.
  std::optional<StringRef> folder;
};

struct FrozenTensor {
  std::string name;
  /// Completes "it is not trained, since ...".
  std::string reason;
};

/// What is known about a model beside its graph.
struct ModelNotes {
  /// The file's `metadata_props`, and fields such as "onnx.producer_name".
  std::map<std::string, std::string> metadata;
  /// The files of external weights that were read, relative to the model's folder.
  std::vector<std::string> externalFiles;
  /// The initializers that training leaves alone, although the options would allow them.
  std::vector<FrozenTensor> frozen;
};

/// Returns null after emitting an error.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes);

/// Writes the model with dropout off, running statistics, and the options' weights and constants.
LogicalResult writeInferenceOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes, raw_ostream &os);

} // namespace dropforge

#endif
