// ONNX models to the df dialect.

#ifndef DROPFORGE_ONNX_IMPORT_H
#define DROPFORGE_ONNX_IMPORT_H

#include "dropforge/IR/Model.h"
#include "dropforge/Options.h"

namespace dropforge {

enum class OnnxSyntax : uint8_t { Binary, Text };

/// Returns null after emitting an error. External weights are looked up in `folder`; a model
/// without one cannot have any.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, StringRef contents, OnnxSyntax syntax,
                                 std::optional<StringRef> folder, const ImportOptions &options);

} // namespace dropforge

#endif
