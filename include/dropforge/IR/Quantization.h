// Building quantised arithmetic, which the importer and the passes both do.
//
// A *code* is an integer that stands for the real number `(code - zero) * scale`.

#ifndef DROPFORGE_IR_QUANTIZATION_H
#define DROPFORGE_IR_QUANTIZATION_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// The parameters of a `df.quantize` or a `df.dequantize`, which describe them.
struct Quantization {
  static Quantization of(auto op) {
    return {op.getScale(), op.getZero(), int64_t(op.getBlock()), int64_t(op.getAxis())};
  }

  /// Whether one scale and one zero point serve the whole tensor.
  bool isPerTensor() const { return getRank(scale) == 0 && getRank(zero) == 0; }
  /// Whether the scale or the zero point differs along the axis `along`.
  bool varies(int64_t along) const;

  Value scale, zero;
  int64_t block = 1, axis = 0;
};

/// The codes have the zero point's type.
Value quantize(GraphBuilder &graph, Value input, const Quantization &quantization);
Value dequantize(GraphBuilder &graph, Value codes, const Quantization &quantization, Type type);
/// Repeats `parameter`, which is the scale or the zero point of `quantization`, for each element of
/// a tensor of `shape`.
Value spreadParameter(GraphBuilder &graph, Value parameter, const Quantization &quantization,
                      ArrayRef<Dim> shape);

/// `input / scale` as `f32`, with the operands and the quotient rounded to the input's type.
Value divideInOwnType(GraphBuilder &graph, Value input, Value scale);

/// Computes the parameters with which the 256 codes of `type` cover zero and all values along
/// `axes` of the `f32` `input`, as ONNX's DynamicQuantizeLinear does. They have the input's rank.
Quantization fitRange(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes, Type type);
/// Computes the parameters with which `i8` codes from -127 to 127, with a zero point of 0, cover
/// all values along `axes`.
Quantization fitMagnitude(GraphBuilder &graph, Value input, ArrayRef<int64_t> axes);
/// Quantises each `block` of each row of `input` by its magnitude, and dequantises it
/// again. Zeros first fill the last block.
Value roundToBlocks(GraphBuilder &graph, Value input, int64_t block);

/// Turns signed codes into unsigned ones of the same width or the reverse, by flipping the top bit.
/// The difference of two codes stays the same.
Value flipSignedness(GraphBuilder &graph, Value codes);
/// Splits each of the `bytes` into unsigned integers of that many `bits`, from its low end, along
/// the last axis.
Value unpackBits(GraphBuilder &graph, Value bytes, unsigned bits);
/// The number that fills `value`, if it is a constant of one repeated number.
std::optional<double> matchUniform(Value value);

/// An operand of an integer matmul or convolution.
struct Codes {
  Value values;
  /// The zero point, of the same type. It broadcasts to the op's result, so it is one number, or
  /// one for each row of a left operand or each column of a right one. Null stands for 0.
  Value zero;
};

/// Gives the right operand's codes, of up to 8 bits, as `i8`. If they are constant and their
/// differences from the zero point fit, it gives those, and no zero point.
Codes centerWeights(GraphBuilder &graph, Codes weights);
/// `values - zero` as `i16`, which holds any difference of two bytes.
Value subtractInShorts(GraphBuilder &graph, Codes codes);
/// The `i32` sums of `weights` over `axes`, which keep a size of 1.
Value sumWeights(GraphBuilder &graph, Value weights, ArrayRef<int64_t> axes);

/// The exact `(lhs - zero) * (rhs - zero) + bias` in `i32`. `bias` may be null.
Value multiplyCodes(GraphBuilder &graph, Codes lhs, Codes rhs, Value bias = nullptr);
/// The same for a convolution, whose `image` has a scalar zero point and is padded with it.
Value convolveCodes(GraphBuilder &graph, Codes image, Codes filter, WindowAttr window,
                    int64_t groups, Value bias = nullptr);

} // namespace dropforge

#endif
