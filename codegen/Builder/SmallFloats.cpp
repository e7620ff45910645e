#include "codegen/Builder/SmallFloats.h"

#include "codegen/Builder/Bits.h"
#include "dropforge/IR/Types.h"

namespace dropforge {
namespace {

// Bit patterns of `f32` values.
constexpr uint32_t signBit = 0x80000000, infinity = 0x7f800000, quietNaN = 0x7fc00000;
constexpr uint32_t powerOfTwo(int exponent) { return uint32_t(127 + exponent) << 23; }

constexpr int fractionBits = 23;

/// What the conversions need to know about a small float. A *code* is its bits without the sign.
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
  uint32_t sign;      ///< The mask of the sign bit.
  int droppedBits;    ///< How many fewer fraction bits it has than an `f32`.
  int lowestExponent; ///< The exponent of the smallest normal number.
  /// The difference between the exponent biases of an `f32` and of this format, placed in the
  /// exponent field of an `f32`.
  uint32_t rebias;
  /// The code of the largest finite number. The next code is infinity or NaN, if the format has
  /// either.
  uint32_t largest;
  bool hasNaN;
  /// The bits of NaN. If they are the sign bit alone, the format has no negative zero.
  uint32_t nan;
};

/// Applies the floating-point `Op` to two `f32`s that are given as bits, and returns bits.
template <typename Op>
Bits applyToFloats(ImplicitLocOpBuilder &builder, Bits x, uint32_t y) {
  Bits floats = x.to<arith::BitcastOp>(builder.getF32Type());
  Bits result = floats.apply<Op>(x.splat(y).to<arith::BitcastOp>(builder.getF32Type()));
  return result.to<arith::BitcastOp>(builder.getI32Type());
}

/// `x / 2^bits`, rounded to the nearest integer, with ties to even.
Bits shiftRoundingToEven(Bits x, int bits) {
  return (x + ((1 << (bits - 1)) - 1) + ((x >> bits) & 1)) >> bits;
}

} // namespace

Value decodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value bits) {
  Bits x = Bits(builder, bits).to<arith::ExtUIOp>(builder.getI32Type());
  auto toFloats = [&](Bits words) { return words.to<arith::BitcastOp>(builder.getF32Type()); };
  if (type.isBF16())
    return toFloats(x << 16);
  // E8M0 is a bare exponent. Its code 0 is 2^-127, which is subnormal in an `f32`, and 0xff is NaN.
  if (isa<mlir::Float8E8M0FNUType>(type))
    return toFloats(x.selectIfBelow(1, x.splat(1 << (fractionBits - 1)),
                                    x.selectIfBelow(0xff, x << fractionBits, x.splat(quietNaN))));

  Format format(type);
  Bits code = x & (format.sign - 1), magnitude = code << format.droppedBits;
  // A normal number only needs its exponent rebiased. A subnormal one is given the exponent, and so
  // the implicit 1, of the smallest normal number, which is then subtracted again.
  uint32_t smallest = powerOfTwo(format.lowestExponent);
  Bits subnormal = applyToFloats<arith::SubFOp>(builder, magnitude + smallest, smallest);
  Bits result = magnitude.selectIfBelow(1 << fractionBits, subnormal, magnitude + format.rebias);
  if (format.nan == format.sign)
    result = (x ^ format.nan).selectIfBelow(1, x.splat(quietNaN), result);
  else if (format.hasNaN)
    result = code.selectIfBelow(format.largest + 1, result, magnitude | infinity);
  return toFloats(result | ((x & format.sign) * (signBit / format.sign)));
}

Value encodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value floats) {
  Bits x = Bits(builder, floats).to<arith::BitcastOp>(builder.getI32Type());
  Bits magnitude = x & ~signBit;
  Type stored = builder.getIntegerType(8 * getElementBytes(type));
  if (isa<mlir::Float8E8M0FNUType>(type)) {
    // Round to the nearest power of two. E8M0 has no zero and no infinity, so those become NaN.
    Bits exponent =
        magnitude.selectIfBelow(3 << (fractionBits - 2), x.splat(0),
                                (magnitude + (1 << (fractionBits - 1))) >> fractionBits);
    return (magnitude - 1)
        .selectIfBelow(infinity - 1, exponent, x.splat(0xff))
        .to<arith::TruncIOp>(stored);
  }

  Format format(type);
  Bits code = shiftRoundingToEven(magnitude - format.rebias, format.droppedBits);
  // `bf16` has the exponent range of `f32`, so its subnormals and overflows are already right.
  if (!type.isBF16()) {
    // One unit in the last place of `unit` is the format's smallest subnormal. Adding `unit`
    // therefore rounds a subnormal result, and leaves its code in the low bits.
    uint32_t unit = powerOfTwo(format.lowestExponent + format.droppedBits);
    Bits subnormal = applyToFloats<arith::AddFOp>(builder, magnitude, unit) - unit;
    code = magnitude.selectIfBelow(powerOfTwo(format.lowestExponent), subnormal, code);
    // An overflow becomes infinity or NaN. In a format with neither, it saturates.
    code = code.selectIfBelow(format.largest + 1, code, x.splat(format.largest + format.hasNaN));
  }
  code = magnitude.selectIfBelow(infinity + 1, code, x.splat(format.nan));
  Bits result = code | ((x & signBit) >> llvm::Log2_32(signBit / format.sign));
  if (format.nan == format.sign)
    result = code.selectIfBelow(1, code, result);
  return result.to<arith::TruncIOp>(stored);
}

} // namespace dropforge
