// Saturation, which Cast and the quantisation ops share.

#ifndef DROPFORGE_LIB_ONNX_OPS_CASTS_H
#define DROPFORGE_LIB_ONNX_OPS_CASTS_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// Clamps the floats `x` to the finite range of `type`, and keeps their own element type. A NaN
/// stays a NaN.
inline Value saturate(GraphBuilder &graph, Value x, Type type) {
  unsigned bits = type.getIntOrFloatBitWidth();
  double highest =
      isFloat(type)
          ? APFloat::getLargest(cast<FloatType>(type).getFloatSemantics()).convertToDouble()
          : std::ldexp(1.0, int(bits) - !isUnsigned(type)) - 1;
  double lowest = isa<mlir::Float8E8M0FNUType>(type) ? 1 / highest
                  : isFloat(type)                    ? -highest
                  : isUnsigned(type)                 ? 0
                                                     : -highest - 1;
  return graph.min(graph.max(x, graph.splat(lowest, x)), graph.splat(highest, x));
}

} // namespace dropforge

#endif
