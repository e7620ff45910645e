// The two ways to compute a register tile of a `df.block_matmul`. In both, the weights stay packed
// until they are in a register or in the cache, so a GEMM of a few rows reads only their codes from
// memory.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_BLOCKMATMUL_H
#define DROPFORGE_CODEGEN_CPU_GEMM_BLOCKMATMUL_H

#include "codegen/CPU/Gemm/FmaMultiplier.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {

/// For a left operand of floats.
std::unique_ptr<FmaMultiplier> createDequantizingMultiplier(KernelBuilder &builder,
                                                            const Gemm &gemm);
/// For a left operand that is quantised in the same blocks.
std::unique_ptr<TileMultiplier> createBlockDotMultiplier(KernelBuilder &builder, const Gemm &gemm);

/// Reads a vector of the weights' scales or zero points as floats. `index` has the micro-panel, the
/// block and the column.
Value readParameter(KernelBuilder &builder, Value parameter, ArrayRef<Dim> index,
                    const Lanes &lanes);
/// For a few rows, which read each scale and zero point once: prefetches those that are needed some
/// time after the ones of `block` of `panel`.
void prefetchParameters(KernelBuilder &builder, BlockMatMulOp op, const Dim &panel,
                        const Dim &block);

} // namespace dropforge

#endif
