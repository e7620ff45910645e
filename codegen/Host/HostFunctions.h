// The `plan` and `run` functions of `abi.h`.

#ifndef DROPFORGE_CODEGEN_HOST_HOSTFUNCTIONS_H
#define DROPFORGE_CODEGEN_HOST_HOSTFUNCTIONS_H

#include "codegen/Dialects.h"
#include "dropforge/Codegen/Passes.h"

namespace dropforge {

/// Adds both for each entry point. The tasks of a CPU must exist.
void buildHostFunctions(ModuleOp module, const LowerHostOptions &options,
                        ArrayRef<func::FuncOp> entries);

} // namespace dropforge

#endif
