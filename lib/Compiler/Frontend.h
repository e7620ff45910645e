// From a source of any kind to a model in the df dialect.

#ifndef DROPFORGE_LIB_COMPILER_FRONTEND_H
#define DROPFORGE_LIB_COMPILER_FRONTEND_H

#include "dropforge/Compiler.h"
#include "dropforge/Onnx/Import.h"

namespace dropforge {

/// Returns null after emitting an error.
OwningOpRef<ModuleOp> readModel(MLIRContext &context, const Source &source,
                                const ImportOptions &options, ModelNotes &notes);

/// Writes an ONNX source as the ONNX model that inference runs.
LogicalResult writeOnnx(MLIRContext &context, const Source &source, const ImportOptions &options,
                        ModelNotes &notes, raw_ostream &os);

} // namespace dropforge

#endif
