// Reads a source, whether binary ONNX, ONNX text or MLIR text.

#ifndef DROPFORGE_LIB_COMPILER_FRONTEND_H
#define DROPFORGE_LIB_COMPILER_FRONTEND_H

#include "dropforge/Compiler.h"
#include "dropforge/Onnx/Import.h"

namespace dropforge {

/// Imports or parses the source into the df dialect. Returns null after emitting an error.
OwningOpRef<ModuleOp> readModel(MLIRContext &context, const Source &source,
                                const ImportOptions &options, ModelNotes &notes);

/// Imports only the node at `position` of an ONNX source. Returns null after emitting an error.
OwningOpRef<ModuleOp> readNode(MLIRContext &context, const Source &source, size_t position,
                               const ImportOptions &options);

/// Writes an ONNX source as the ONNX model that inference runs.
LogicalResult writeOnnx(MLIRContext &context, const Source &source, const ImportOptions &options,
                        ModelNotes &notes, OnnxWriter writer);

} // namespace dropforge

#endif
