// The functions through which the runtime's threads run the tasks of a kernel.

#ifndef DROPFORGE_CODEGEN_CPU_CPUTASKS_H
#define DROPFORGE_CODEGEN_CPU_CPUTASKS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Adds a `DfTask` function for each kernel. It loads the kernel's arguments from the launch's
/// lists of symbols and buffers. LLVM later inlines the kernel into it.
void buildCpuTasks(ArrayRef<func::FuncOp> kernels, size_t symbolCount);

/// The name of the `DfTask` function of `kernel`.
inline std::string getTaskName(StringRef kernel) { return (kernel + ".task").str(); }

} // namespace dropforge

#endif
