// The CPU's schedules for a convolution and for its filter's gradient, among which Convolution.cpp
// chooses, and the preconditions that they share with the other schedules of this folder.

#ifndef DROPFORGE_CODEGEN_CPU_CONVOLUTION_H
#define DROPFORGE_CODEGEN_CPU_CONVOLUTION_H

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Conv.h"

namespace dropforge {

/// A GEMM over an implicit im2col matrix. It needs a packed filter.
void scheduleConv(KernelBuilder &builder, ConvOp op);
/// For groups that lie within one vector, under a window that is compact enough to copy.
void scheduleDepthwiseConv(KernelBuilder &builder, ConvOp op);
/// For the other depthwise convolutions.
void scheduleSparseWindow(KernelBuilder &builder, ConvOp op);

/// A GEMM whose reduction runs over the pixels.
void scheduleFilterGradient(KernelBuilder &builder, FilterGradientOp op);
/// For a filter with one input and one output channel in each group.
void scheduleDepthwiseFilterGradient(KernelBuilder &builder, FilterGradientOp op);

/// Emits an error on a GPU, which leaves `op` to a library.
LogicalResult verifyOnCpu(Operation *op, const Target &target);
/// Emits an error on a GPU, or unless the first operand and the result have static numbers of
/// channels.
LogicalResult verifyImagesOnCpu(Operation *op, const Target &target);
/// Emits an error unless the right-hand side of the GEMM `op` is packed.
LogicalResult verifyPacked(Operation *op, bool isPacked);

} // namespace dropforge

#endif
