// The semantics of PTX's arithmetic, logic and conversions. A register holds a value in its low
// bits.

#include "test/cuda/stand_in/Ptx.h"
#include "test/cuda/stand_in/StandIn.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

namespace standin {
namespace {

using Bits = uint64_t;
using Wide = __int128;

struct Type {
  explicit Type(const std::string &name)
      : width(name == "pred" ? 1 : std::stoi(name.substr(1))), isSigned(name[0] == 's'),
        isFloat(name[0] == 'f') {
    require(!isFloat || width >= 32, "the stand-in has no half-precision instructions");
  }

  Bits truncate(Bits bits) const { return bits << (64 - width) >> (64 - width); }
  Wide toInteger(Bits bits) const {
    return isSigned ? Wide(int64_t(bits << (64 - width)) >> (64 - width)) : truncate(bits);
  }
  double toFloat(Bits bits) const {
    return width == 32 ? std::bit_cast<float>(uint32_t(bits)) : std::bit_cast<double>(bits);
  }
  Bits fromFloat(double value) const {
    return width == 32 ? std::bit_cast<uint32_t>(float(value)) : std::bit_cast<Bits>(value);
  }

  int width;
  bool isSigned, isFloat;
};

/// Makes an action that stores the result of `compute`, which takes the bits of up to three
/// operands, under the statement's rounding mode.
Action apply(const Statement &statement, auto compute) {
  std::array<Operand, 4> at = {};
  std::copy_n(statement.operands.begin(), std::min(statement.operands.size(), at.size()),
              at.begin());
  int rounding = statement.has("rz")   ? FE_TOWARDZERO
                 : statement.has("rm") ? FE_DOWNWARD
                 : statement.has("rp") ? FE_UPWARD
                                       : FE_TONEAREST;
  return [=](Thread &thread) {
    if (rounding != FE_TONEAREST)
      std::fesetround(rounding);
    thread.registers[at[0].index] =
        compute(at[1].read(thread), at[2].read(thread), at[3].read(thread));
    if (rounding != FE_TONEAREST)
      std::fesetround(FE_TONEAREST);
  };
}

[[noreturn]] void refuse(const Statement &statement) {
  throw Violation("the stand-in lacks the instruction " + statement.opcode);
}

template <typename Float>
Action decodeFloat(const Statement &statement) {
  using Function = Float (*)(Float, Float, Float);
#define OP(name, expression)                                                                       \
  {                                                                                                \
    name, [](Float a, Float b, Float c) -> Float { return expression; }                            \
  }
  static const std::map<std::string, Function> functions = {OP("add", a + b),
                                                            OP("sub", a - b),
                                                            OP("mul", a * b),
                                                            OP("div", a / b),
                                                            OP("fma", std::fma(a, b, c)),
                                                            OP("neg", -a),
                                                            OP("abs", std::abs(a)),
                                                            OP("min", std::fmin(a, b)),
                                                            OP("max", std::fmax(a, b)),
                                                            OP("sqrt", std::sqrt(a)),
                                                            OP("rcp", 1 / a),
                                                            OP("rsqrt", 1 / std::sqrt(a)),
                                                            OP("ex2", std::exp2(a)),
                                                            OP("lg2", std::log2(a)),
                                                            OP("copysign", std::copysign(b, a))};
#undef OP
  auto found = functions.find(statement.opcode);
  if (found == functions.end())
    refuse(statement);
  using Own = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;
  return apply(
      statement,
      [function = found->second, keepsNaN = statement.has("NaN")](Bits a, Bits b, Bits c) -> Bits {
        auto x = std::bit_cast<Float>(Own(a)), y = std::bit_cast<Float>(Own(b));
        return std::bit_cast<Own>(keepsNaN && std::isunordered(x, y)
                                      ? x + y
                                      : function(x, y, std::bit_cast<Float>(Own(c))));
      });
}

Action decodeInteger(const Statement &statement, Type type) {
  using Function = Wide (*)(Wide, Wide, Wide, int);
#define OP(name, expression)                                                                       \
  {                                                                                                \
    name, [](Wide a, Wide b, Wide c, int width) -> Wide { return expression; }                     \
  }
  static const std::map<std::string, Function> functions = {
      OP("add", a + b),
      OP("sub", a - b),
      OP("neg", -a),
      OP("abs", a < 0 ? -a : a),
      OP("min", std::min(a, b)),
      OP("max", std::max(a, b)),
      OP("and", a & b),
      OP("or", a | b),
      OP("xor", a ^ b),
      OP("not", ~a),
      OP("div", b == 0 ? -1 : a / b),
      OP("rem", b == 0 ? a : a % b),
      OP("shl", uint32_t(b) < 64 ? Bits(a) << uint32_t(b) : 0),
      OP("shr", a >> std::min(uint32_t(b), 64U)),
      OP("clz", std::countl_zero(Bits(a)) - (64 - width)),
      OP("popc", std::popcount(Bits(a))),
      OP("bfe", a >> uint8_t(b) & ((Wide(1) << uint8_t(c)) - 1))};
#undef OP
  auto found = functions.find(statement.opcode);
  if (found == functions.end())
    refuse(statement);
  return apply(
      statement, [type, function = found->second,
                  extends = type.isSigned && statement.opcode == "bfe"](Bits a, Bits b, Bits c) {
        auto result =
            Bits(function(type.toInteger(a), type.toInteger(b), type.toInteger(c), type.width));
        return extends ? Bits(int64_t(result << (64 - c)) >> (64 - c)) : result;
      });
}

/// Integer additions and multiplications, including the forms with a carry that libdevice uses for
/// multiword arithmetic.
Action decodeCarrying(const Statement &statement, Type type) {
  const std::string &opcode = statement.opcode;
  bool multiplies = opcode.starts_with('m'), subtracts = opcode.starts_with("sub"),
       isWide = statement.has("wide");
  return [=, at = statement.operands, isHigh = statement.has("hi"),
          takesCarry = opcode.ends_with('c'), givesCarry = statement.has("cc")](Thread &thread) {
    using Unsigned = unsigned __int128;
    Unsigned left = type.toInteger(at[1].read(thread));
    Bits right = at.size() > 2U + multiplies ? at.back().read(thread) : 0;
    if (multiplies)
      left = left * type.toInteger(at[2].read(thread)) >> (isHigh ? type.width : 0);
    if (!isWide) {
      left = type.truncate(Bits(left));
      right = type.truncate(right);
    }
    bool carry = takesCarry && thread.carry;
    Unsigned result = subtracts ? left - right - carry : left + right + carry;
    if (givesCarry)
      thread.carry = result >> type.width & 1;
    thread.registers[at[0].index] = Bits(result);
  };
}

Action decodeComparison(const Statement &statement, Type type) {
  // For each predicate, the outcomes that make it true: 1 for less, 2 for equal, 4 for greater and
  // 8 for unordered.
  static const std::map<std::string, int> outcomes = {
      {"lt", 1},  {"eq", 2},  {"le", 3},   {"gt", 4},   {"ne", 5},   {"ge", 6},   {"num", 7},
      {"nan", 8}, {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  require(statement.operands.size() == 3, "the stand-in lacks a comparison that combines");
  return apply(
      statement,
      [type, accepted = outcomes.at(statement.modifiers[1])](Bits a, Bits b, Bits) -> Bits {
        auto find = [](auto x, auto y) { return x < y ? 1 : x == y ? 2 : x > y ? 4 : 8; };
        return (accepted & (type.isFloat ? find(type.toFloat(a), type.toFloat(b))
                                         : find(type.toInteger(a), type.toInteger(b)))) != 0;
      });
}

Action decodeConversion(const Statement &statement) {
  Type to(statement.types[0]), from(statement.types[1]);
  using Rounder = double (*)(double);
  Rounder round = statement.has("rzi")   ? Rounder(std::trunc)
                  : statement.has("rmi") ? Rounder(std::floor)
                  : statement.has("rpi") ? Rounder(std::ceil)
                  : statement.has("rni") ? Rounder(std::nearbyint)
                                         : nullptr;
  return apply(statement, [=, saturates = statement.has("sat")](Bits a, Bits, Bits) -> Bits {
    if (!from.isFloat) {
      Wide value = from.toInteger(a);
      return !to.isFloat ? Bits(to.toInteger(Bits(value)))
                         : to.fromFloat(to.width == 32 ? float(value) : double(value));
    }
    double value = round ? round(from.toFloat(a)) : from.toFloat(a);
    if (to.isFloat)
      return to.fromFloat(saturates ? std::fmin(std::fmax(value, 0), 1) : value);
    Wide limit = Wide(1) << (to.width - to.isSigned), lowest = to.isSigned ? -limit : 0;
    return std::isnan(value)
               ? 0
               : Bits(std::clamp(Wide(std::clamp(value, -1e30, 1e30)), lowest, limit - 1));
  });
}

/// A `mov` may also pack two halves into a register, or unpack them.
Action decodeMove(const Statement &statement) {
  if (statement.operands.size() == 2)
    return apply(statement, [](Bits a, Bits, Bits) { return a; });
  Type half("b" + std::to_string(Type(statement.types[0]).width / 2));
  require(statement.operands.size() == 3, "the stand-in moves only halves");
  if (!statement.startsWithList)
    return apply(statement, [half](Bits low, Bits high, Bits) {
      return half.truncate(low) | high << half.width;
    });
  return [half, at = statement.operands](Thread &thread) {
    Bits whole = at[2].read(thread);
    thread.registers[at[0].index] = whole;
    thread.registers[at[1].index] = whole >> half.width;
  };
}

Bits join(Bits low, Bits high) { return uint32_t(low) | high << 32; }

Bits permuteBytes(Bits a, Bits b, Bits selectors) {
  Bits result = 0;
  for (int position = 0; position < 4; ++position, selectors >>= 4) {
    auto byte = int8_t(join(a, b) >> 8 * (selectors & 7));
    result |= Bits(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * position;
  }
  return result;
}

} // namespace

Action decodeArithmetic(const Statement &statement) {
  const std::string &opcode = statement.opcode;
  if (statement.types.empty())
    refuse(statement);
  if (opcode == "mov" || opcode == "cvta")
    return decodeMove(statement);
  if (opcode == "selp")
    return apply(statement, [](Bits a, Bits b, Bits condition) { return condition & 1 ? a : b; });
  if (opcode == "prmt")
    return apply(statement, permuteBytes);
  if (opcode == "shf")
    return apply(statement, [isLeft = statement.has("l"),
                             wraps = statement.has("wrap")](Bits a, Bits b, Bits amount) {
      amount = wraps ? amount % 32 : std::min(uint32_t(amount), 32U);
      return isLeft ? join(a, b) << amount >> 32 : join(a, b) >> amount;
    });
  if (opcode == "cvt")
    return decodeConversion(statement);
  Type type(statement.types[0]);
  if (opcode == "setp")
    return decodeComparison(statement, type);
  if (type.isFloat)
    return type.width == 32 ? decodeFloat<float>(statement) : decodeFloat<double>(statement);
  bool carries = statement.has("cc") || opcode == "addc" || opcode == "subc" || opcode == "mul" ||
                 opcode.starts_with("mad");
  return carries ? decodeCarrying(statement, type) : decodeInteger(statement, type);
}

} // namespace standin
