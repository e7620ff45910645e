// The `plan` and `run` functions of `abi.h`.

#ifndef DROPFORGE_CODEGEN_COMMON_HOSTFUNCTIONS_H
#define DROPFORGE_CODEGEN_COMMON_HOSTFUNCTIONS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Adds both for each entry point. The tasks of a CPU must exist.
void buildHostFunctions(ModuleOp module, bool isGpu, ArrayRef<func::FuncOp> entries);

} // namespace dropforge

#endif
