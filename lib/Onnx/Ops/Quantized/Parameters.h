// How the converters of quantised ops read scales and zero points. Each refusal names the input.

#ifndef DROPFORGE_LIB_ONNX_OPS_QUANTIZED_PARAMETERS_H
#define DROPFORGE_LIB_ONNX_OPS_QUANTIZED_PARAMETERS_H

#include "dropforge/IR/Quantization.h"
#include "lib/Onnx/Node.h"

namespace dropforge {

/// Which elements of a tensor of `shape` a scale or a zero point that is not one number serves.
struct Granularity {
  /// A parameter that is no single number is refused.
  static Granularity perTensor() { return {}; }

  Shape shape;
  /// A vector has one number for each index of this axis. It may be negative.
  std::optional<int64_t> axis;
  /// If not 0, a parameter has the tensor's shape, but one number for each block along `axis`.
  int64_t block = 0;
};

/// Refuses the scale at `position` unless it holds floats, of which none is known to be NaN.
void checkScale(Node &node, size_t position);
/// Reads the scale at `position`, as a scalar or with the tensor's rank.
Value readScale(Node &node, size_t position, const Granularity &granularity);
/// Reads the zero point at `position` for codes of `type`, as a scalar or with the tensor's rank.
/// It is 0 if the node has none.
Value readZeroPoint(Node &node, size_t position, Type type, const Granularity &granularity);
/// Reads the scale at `position`, and the zero point that follows it.
Quantization readQuantization(Node &node, size_t position, Type type,
                              const Granularity &granularity);

/// Reads the input at `position`, which must hold 8-bit integers and have at least `rank` axes.
Value readBytes(Node &node, size_t position, int64_t rank = 0);
/// Reads the input at `position`, which must hold floats of 16 bits or more, and have at least
/// `rank` axes.
Value readWideFloats(Node &node, size_t position, int64_t rank = 0);
/// Refuses the input at `position` unless its element type is `expected`.
void requireElementType(Node &node, size_t position, Type expected);

/// Quantises the floats `x` to the zero point's type, which may be a small float.
Value quantizeToAnyType(GraphBuilder &graph, Value x, const Quantization &quantization,
                        bool saturates = true);
/// Quantises all of `x` to uint8 by its own range, and gives the codes and their scalar parameters.
std::pair<Value, Quantization> quantizeDynamically(GraphBuilder &graph, Value x);
/// The `f32` product of two matrices of codes, from their integer product. `ofLhs` is per tensor,
/// and `ofRhs` may have a number for each column. The scales are `f32`.
Value multiplyQuantized(GraphBuilder &graph, Value lhs, const Quantization &ofLhs, Value rhs,
                        const Quantization &ofRhs);

} // namespace dropforge

#endif
