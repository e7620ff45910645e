// What a kernel may assume about the addresses of its buffers.

#ifndef DROPFORGE_CODEGEN_CUDA_ALIGNMENT_H
#define DROPFORGE_CODEGEN_CUDA_ALIGNMENT_H

#include "codegen/Dialects.h"
#include "dropforge/IR/Ops/Kernels.h"

namespace dropforge {

/// For each input and then each result of a kernel, the bytes to which its buffer is aligned in all
/// of these `launches`. That is at most the size of a GPU's widest access.
SmallVector<int64_t> findAlignments(ArrayRef<LaunchOp> launches);

} // namespace dropforge

#endif
