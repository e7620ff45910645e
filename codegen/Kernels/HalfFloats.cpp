#include "codegen/Kernels/HalfFloats.h"

#include "codegen/Kernels/Words.h"

namespace dropforge {
namespace {

// As the bits of an f32.
constexpr uint32_t signBit = 0x80000000, infinity = 0x7f800000;
constexpr uint32_t powerOfTwo(int exponent) { return uint32_t(127 + exponent) << 23; }

/// An f16 has 13 fewer bits of fraction than an f32, and its exponent's bias is 112 less.
constexpr int droppedBits = 13;
constexpr uint32_t rebias = 112 << 23;

/// Applies a floating-point op to bits.
template <typename Op>
Words applyToFloats(ImplicitLocOpBuilder &builder, Words x, uint32_t y) {
  Words floats = x.to<arith::BitcastOp>(builder.getF32Type());
  Words result = floats.apply<Op>(x.filled(y).to<arith::BitcastOp>(builder.getF32Type()));
  return result.to<arith::BitcastOp>(builder.getI32Type());
}

Words shiftRoundingToEven(Words x, int bits) {
  return (x + ((1 << (bits - 1)) - 1) + ((x >> bits) & 1)) >> bits;
}

} // namespace

Value decodeHalf(ImplicitLocOpBuilder &builder, Type halfType, Value bits) {
  Words x = Words(builder, bits).to<arith::ExtUIOp>(builder.getI32Type());
  if (halfType.isBF16())
    return (x << 16).to<arith::BitcastOp>(builder.getF32Type());
  Words magnitude = (x & 0x7fff) << droppedBits;
  // A subnormal gets the implicit 1 of the smallest normal, which is then subtracted.
  Words subnormal =
      applyToFloats<arith::SubFOp>(builder, magnitude + powerOfTwo(-14), powerOfTwo(-14));
  Words finite = magnitude.choose(1 << 23, subnormal, magnitude + rebias);
  Words result = magnitude.choose(0x7c00 << droppedBits, finite, magnitude | infinity);
  return (result | ((x << 16) & signBit)).to<arith::BitcastOp>(builder.getF32Type());
}

Value encodeHalf(ImplicitLocOpBuilder &builder, Type halfType, Value floats) {
  Words x = Words(builder, floats).to<arith::BitcastOp>(builder.getI32Type());
  Words magnitude = x & ~signBit, number = shiftRoundingToEven(magnitude, 16);
  if (halfType.isF16()) {
    // The last place of 0.5 is that of a subnormal f16, so the addition does the rounding.
    Words subnormal =
        applyToFloats<arith::AddFOp>(builder, magnitude, powerOfTwo(-1)) - powerOfTwo(-1);
    Words normal = shiftRoundingToEven(magnitude - rebias, droppedBits);
    number = magnitude.choose(powerOfTwo(16), magnitude.choose(powerOfTwo(-14), subnormal, normal),
                              x.filled(0x7c00));
  }
  Words result =
      magnitude.choose(infinity + 1, number, x.filled(halfType.isF16() ? 0x7e00 : 0x7fc0));
  return (result | ((x & signBit) >> 16)).to<arith::TruncIOp>(builder.getI16Type());
}

} // namespace dropforge
