// The functions through which the runtime starts a kernel.

#ifndef DROPFORGE_CODEGEN_HOST_TASKS_H
#define DROPFORGE_CODEGEN_HOST_TASKS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Adds the `DfTask` that unpacks the arguments of each kernel.
void buildCpuTasks(ArrayRef<func::FuncOp> kernels, size_t symbolCount);
inline std::string getTaskName(StringRef kernel) { return (kernel + ".task").str(); }

/// Moves the kernels to a new `gpu.module`, each under a `gpu.func` that has its name.
void buildGpuTasks(ModuleOp module, ArrayRef<func::FuncOp> kernels, size_t symbolCount);

} // namespace dropforge

#endif
