// The CUDA entry functions, which map a launch's blocks to the tasks of a kernel.

#ifndef DROPFORGE_CODEGEN_CUDA_GPUTASKS_H
#define DROPFORGE_CODEGEN_CUDA_GPUTASKS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Moves the kernels into a new `gpu.module`. Each gets a `gpu.func` that takes over its name, and
/// calls it with the block's number in the grid as the task's number.
void buildGpuTasks(ModuleOp module, ArrayRef<func::FuncOp> kernels, size_t symbolCount);

} // namespace dropforge

#endif
