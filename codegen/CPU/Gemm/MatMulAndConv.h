// A matmul seen as a `Gemm`, which the schedules of `df.matmul` and `df.block_matmul` share.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_MATMULANDCONV_H
#define DROPFORGE_CODEGEN_CPU_GEMM_MATMULANDCONV_H

#include "codegen/CPU/Gemm/TileMultiplier.h"

namespace dropforge {

/// Calls `body` with the GEMM of the first two operands of `op`.
void withMatMulGemm(KernelBuilder &builder, Operation *op, MicroKernelAttr kind,
                    function_ref<void(Gemm)> body);

/// Emits an error unless `depth`, which is K, suits the microkernel `kind`.
LogicalResult verifyDepth(Operation *op, MicroKernelAttr kind, const Dim &depth);

} // namespace dropforge

#endif
