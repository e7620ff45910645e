// The CPU's schedule for an elementwise kernel that reads in one order and writes in another.
//
// Lanes along the result's last axis would each read another cache line. So a *block* of the
// transposed tensor is first computed with the lanes along its columns, where the reads are
// contiguous. Squares of it are transposed in registers, and the block's rows wait on the stack for
// the ops that follow.

#ifndef DROPFORGE_CODEGEN_CPU_TRANSPOSE_H
#define DROPFORGE_CODEGEN_CPU_TRANSPOSE_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// Returns false, and emits nothing, for a kernel that would not gain.
bool tryScheduleCpuTranspose(KernelBuilder &builder);

} // namespace dropforge

#endif
