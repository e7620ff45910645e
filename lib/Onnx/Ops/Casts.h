// Saturation, which Cast and the quantisation ops share.

#ifndef DROPFORGE_LIB_ONNX_OPS_CASTS_H
#define DROPFORGE_LIB_ONNX_OPS_CASTS_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// Clamps the floats `x` to the finite range of the float `type`, and keeps their own element type.
/// A NaN stays a NaN.
inline Value saturate(GraphBuilder &graph, Value x, Type type) {
  double highest = APFloat::getLargest(cast<FloatType>(type).getFloatSemantics()).convertToDouble();
  double lowest = isa<mlir::Float8E8M0FNUType>(type) ? 1 / highest : -highest;
  return graph.min(graph.max(x, graph.splat(lowest, x)), graph.splat(highest, x));
}

} // namespace dropforge

#endif
