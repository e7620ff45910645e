// From a source of any kind to a model in the df dialect.

#ifndef DROPFORGE_LIB_COMPILER_FRONTEND_H
#define DROPFORGE_LIB_COMPILER_FRONTEND_H

#include "dropforge/Compiler.h"
#include "dropforge/IR/Model.h"

namespace dropforge {

/// Returns null after emitting an error.
OwningOpRef<ModuleOp> readModel(MLIRContext &context, const Source &source,
                                const ImportOptions &options);

} // namespace dropforge

#endif
