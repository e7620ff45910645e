// The GPU's schedule for a kernel with no leading op, in which a transpose moves the last axis.
//
// Threads in the order of the result would each read from another line of memory. So a block first
// computes a square tile of the transpose, with its threads in the order of the operand, and keeps
// that in shared memory. It then computes the results from the tile, in their own order.

#ifndef DROPFORGE_CODEGEN_CUDA_TRANSPOSE_H
#define DROPFORGE_CODEGEN_CUDA_TRANSPOSE_H

#include "codegen/CUDA/GpuBuilder.h"

namespace dropforge {

/// Emits nothing and returns false, unless the kernel has a transpose that gains from tiles.
bool tryScheduleTranspose(GpuBuilder &builder);

} // namespace dropforge

#endif
