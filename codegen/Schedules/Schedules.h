// The loop nests. Each computes its leading op, and leaves the rest to `ElementEmitter`.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SCHEDULES_H
#define DROPFORGE_CODEGEN_SCHEDULES_SCHEDULES_H

#include "codegen/Builder/ElementEmitter.h"

namespace dropforge {

/// For a kernel with no leading op.
void scheduleSweep(KernelBuilder &builder);

void scheduleSoftmax(KernelBuilder &builder, SoftmaxOp op);
void scheduleLayerNorm(KernelBuilder &builder, LayerNormOp op);
void scheduleReduce(KernelBuilder &builder, ReduceOp op);
void scheduleCumulate(KernelBuilder &builder, CumulateOp op);
void scheduleScatter(KernelBuilder &builder, ScatterOp op);
void scheduleSort(KernelBuilder &builder, SortOp op);

void schedulePool(KernelBuilder &builder, PoolOp op);
void scheduleDepthwise(KernelBuilder &builder, ConvOp op);

/// These are for a CPU.
void scheduleToTiles(KernelBuilder &builder, ToTilesOp op);
void scheduleFromTiles(KernelBuilder &builder, FromTilesOp op);
void scheduleTiledConv(KernelBuilder &builder, TiledConvOp op);
void scheduleNarrowGroups(KernelBuilder &builder, ConvOp op);

/// These need packed operands.
void scheduleMatMul(KernelBuilder &builder, MatMulOp op);
void scheduleConv(KernelBuilder &builder, ConvOp op);

// Only the training build has these.
void scheduleFilterGradient(KernelBuilder &builder, FilterGradientOp op);
void scheduleDepthwiseGradient(KernelBuilder &builder, FilterGradientOp op);
void scheduleLayerNormGradient(KernelBuilder &builder, LayerNormGradientOp op);
void scheduleSoftmaxGradient(KernelBuilder &builder, SoftmaxGradientOp op);
void schedulePoolWinners(KernelBuilder &builder, PoolWinnersOp op);
void schedulePoolGradient(KernelBuilder &builder, PoolGradientOp op);

} // namespace dropforge

#endif
