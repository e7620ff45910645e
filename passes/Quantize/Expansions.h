// `df.quantize` and `df.dequantize` in terms of elementwise ops.

#ifndef DROPFORGE_PASSES_QUANTIZE_EXPANSIONS_H
#define DROPFORGE_PASSES_QUANTIZE_EXPANSIONS_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Quantize.h"

namespace dropforge {

Value expand(QuantizeOp op, GraphBuilder &graph);
Value expand(DequantizeOp op, GraphBuilder &graph);

} // namespace dropforge

#endif
