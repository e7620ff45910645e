// ONNX models to the df dialect, and to the ONNX that inference runs.

#ifndef DROPFORGE_ONNX_IMPORT_H
#define DROPFORGE_ONNX_IMPORT_H

#include "dropforge/IR/Model.h"
#include "dropforge/Options.h"

namespace dropforge {

enum class OnnxSyntax : uint8_t { Binary, Text };

struct OnnxSource {
  StringRef contents;
  OnnxSyntax syntax;
  /// Where external weights are looked up. A model without one cannot have any.
  std::optional<StringRef> folder;
};

/// Returns null after emitting an error.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options);

/// Writes the model with dropout off, running statistics, and the options' weights and constants.
LogicalResult writeInferenceOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, raw_ostream &os);

} // namespace dropforge

#endif
