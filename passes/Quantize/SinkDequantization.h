// Keeps tensors as codes for as long as possible, which is the first step of
// `--df-fuse-quantization`.

#ifndef DROPFORGE_PASSES_QUANTIZE_SINKDEQUANTIZATION_H
#define DROPFORGE_PASSES_QUANTIZE_SINKDEQUANTIZATION_H

#include "dropforge/IR/Target.h"

namespace dropforge {

/// Moves each `df.dequantize` below the ops that only move or select elements, and cancels it
/// against a `df.quantize` with the same parameters. The codes of activations also get the
/// signedness that the target multiplies. Weights become the right operand of their matmul. Returns
/// how many pairs it has cancelled.
int64_t sinkDequantization(func::FuncOp function, const Target &target);

} // namespace dropforge

#endif
