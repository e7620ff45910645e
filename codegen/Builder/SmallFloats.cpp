#include "codegen/Builder/SmallFloats.h"

#include "codegen/Builder/Bits.h"
#include "dropforge/IR/Types.h"

namespace dropforge {
namespace {

// As the bits of an f32.
constexpr uint32_t signBit = 0x80000000, infinity = 0x7f800000, quietNaN = 0x7fc00000;
constexpr uint32_t powerOfTwo(int exponent) { return uint32_t(127 + exponent) << 23; }

constexpr int fractionBits = 23;

struct Format {
  explicit Format(Type type)
      : semantics(cast<FloatType>(type).getFloatSemantics()),
        sign(1U << (type.getIntOrFloatBitWidth() - 1)),
        droppedBits(fractionBits + 1 - int(APFloat::semanticsPrecision(semantics))),
        lowestExponent(APFloat::semanticsMinExponent(semantics)),
        rebias(powerOfTwo(lowestExponent - 1)), largest(toBits(APFloat::getLargest(semantics))),
        hasNaN(APFloat::semanticsHasNaN(semantics)),
        nan(hasNaN ? toBits(APFloat::getNaN(semantics)) : 0) {}

  static uint32_t toBits(const APFloat &value) { return value.bitcastToAPInt().getZExtValue(); }

  const llvm::fltSemantics &semantics;
  uint32_t sign;
  int droppedBits, lowestExponent;
  uint32_t rebias;
  /// The code after it is an infinity or NaN, if the format has either.
  uint32_t largest;
  bool hasNaN;
  /// If this is the sign bit alone, there is no negative zero.
  uint32_t nan;
};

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

Value decodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value bits) {
  Words x = Words(builder, bits).to<arith::ExtUIOp>(builder.getI32Type());
  auto toFloats = [&](Words words) { return words.to<arith::BitcastOp>(builder.getF32Type()); };
  if (type.isBF16())
    return toFloats(x << 16);
  if (isa<Float8E8M0FNUType>(type))
    return toFloats(x.choose(1, x.filled(1 << (fractionBits - 1)),
                             x.choose(0xff, x << fractionBits, x.filled(quietNaN))));

  Format format(type);
  Words code = x & (format.sign - 1), magnitude = code << format.droppedBits;
  // A subnormal gets the implicit 1 of the smallest normal, which is then subtracted.
  uint32_t smallest = powerOfTwo(format.lowestExponent);
  Words subnormal = applyToFloats<arith::SubFOp>(builder, magnitude + smallest, smallest);
  Words result = magnitude.choose(1 << fractionBits, subnormal, magnitude + format.rebias);
  if (format.nan == format.sign)
    result = (x ^ format.nan).choose(1, x.filled(quietNaN), result);
  else if (format.hasNaN)
    result = code.choose(format.largest + 1, result, magnitude | infinity);
  return toFloats(result | ((x & format.sign) * (signBit / format.sign)));
}

Value encodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value floats) {
  Words x = Words(builder, floats).to<arith::BitcastOp>(builder.getI32Type());
  Words magnitude = x & ~signBit;
  Type stored = builder.getIntegerType(8 * getElementBytes(type));
  if (isa<Float8E8M0FNUType>(type)) {
    Words exponent = magnitude.choose(3 << (fractionBits - 2), x.filled(0),
                                      (magnitude + (1 << (fractionBits - 1))) >> fractionBits);
    return (magnitude - 1)
        .choose(infinity - 1, exponent, x.filled(0xff))
        .to<arith::TruncIOp>(stored);
  }

  Format format(type);
  Words code = shiftRoundingToEven(magnitude - format.rebias, format.droppedBits);
  if (!type.isBF16()) {
    // The last place of `unit` is that of a subnormal, so the addition does the rounding.
    uint32_t unit = powerOfTwo(format.lowestExponent + format.droppedBits);
    Words subnormal = applyToFloats<arith::AddFOp>(builder, magnitude, unit) - unit;
    code = magnitude.choose(powerOfTwo(format.lowestExponent), subnormal, code);
    code = code.choose(format.largest + 1, code, x.filled(format.largest + format.hasNaN));
  }
  code = magnitude.choose(infinity + 1, code, x.filled(format.nan));
  Words result = code | ((x & signBit) >> llvm::Log2_32(signBit / format.sign));
  if (format.nan == format.sign)
    result = code.choose(1, code, result);
  return result.to<arith::TruncIOp>(stored);
}

} // namespace dropforge
