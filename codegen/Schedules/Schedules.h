// The loop nests. Each computes its leading op, and leaves the rest to `ElementEmitter`.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SCHEDULES_H
#define DROPFORGE_CODEGEN_SCHEDULES_SCHEDULES_H

#include "codegen/Builder/ElementEmitter.h"

namespace dropforge {

/// For a kernel with no leading op.
void scheduleElementwise(KernelBuilder &builder);

void scheduleSoftmax(KernelBuilder &builder, SoftmaxOp op);
void scheduleLayerNorm(KernelBuilder &builder, LayerNormOp op);
void scheduleReduce(KernelBuilder &builder, ReduceOp op);
void scheduleCumulate(KernelBuilder &builder, CumulateOp op);
void scheduleScatter(KernelBuilder &builder, ScatterOp op);
void scheduleSort(KernelBuilder &builder, SortOp op);

void schedulePool(KernelBuilder &builder, PoolOp op);
void scheduleDepthwise(KernelBuilder &builder, ConvOp op);

/// These are for a CPU.
void scheduleWinogradInput(KernelBuilder &builder, WinogradInputOp op);
void scheduleWinogradOutput(KernelBuilder &builder, WinogradOutputOp op);
void scheduleWinogradConv(KernelBuilder &builder, WinogradConvOp op);
void scheduleNarrowGroups(KernelBuilder &builder, ConvOp op);

/// These need packed operands.
void scheduleMatMul(KernelBuilder &builder, MatMulOp op);
void scheduleConv(KernelBuilder &builder, ConvOp op);

void scheduleFilterGradient(KernelBuilder &builder, FilterGradientOp op);
void scheduleDepthwiseGradient(KernelBuilder &builder, FilterGradientOp op);
void scheduleLayerNormGradient(KernelBuilder &builder, LayerNormGradientOp op);
void scheduleSoftmaxGradient(KernelBuilder &builder, SoftmaxGradientOp op);
void schedulePoolArgmax(KernelBuilder &builder, PoolArgmaxOp op);
void schedulePoolGradient(KernelBuilder &builder, PoolGradientOp op);

} // namespace dropforge

#endif
