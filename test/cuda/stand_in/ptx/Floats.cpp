// The semantics of PTX's floating-point arithmetic, comparisons and conversions. An approximate
// instruction gives the correctly rounded result, which is one of those that a GPU may give.

#include "test/cuda/stand_in/ptx/Statement.h"

#include <cfenv>
#include <cmath>

namespace standin::ptx {
namespace {

float toFloat(Bits bits) { return std::bit_cast<float>(uint32_t(bits)); }
/// A GPU's float32 arithmetic has one NaN, whose low bits are all set.
Bits fromFloat(float value) {
  return std::isnan(value) ? 0x7fffffff : std::bit_cast<uint32_t>(value);
}

double decode(Type type, Bits bits) {
  return type.kind == Type::BFloat ? toFloat(bits << 16)
         : type.width == 16        ? double(std::bit_cast<_Float16>(uint16_t(bits)))
         : type.width == 32        ? toFloat(bits)
                                   : std::bit_cast<double>(bits);
}

/// Rounds in the host's current mode.
Bits encode(Type type, double value) {
  if (type.width > 16)
    return type.width == 32 ? fromFloat(float(value)) : std::bit_cast<Bits>(value);
  if (std::isnan(value))
    return 0x7fff;
  if (type.kind == Type::Float)
    return std::bit_cast<uint16_t>(_Float16(value));
  if (value != 0 && std::isfinite(value)) {
    int unit = std::max(std::ilogb(value), -126) - 7;
    value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  return fromFloat(float(value)) >> 16;
}

/// The modifiers that change an instruction's operands and its result.
struct Modifiers {
  explicit Modifiers(const Statement &statement)
      : flushes(statement.has("ftz")), saturates(statement.has("sat")),
        rectifies(statement.has("relu")) {}

  bool isEmpty() const { return !flushes && !saturates && !rectifies; }
  Bits flush(Type type, Bits bits) const {
    Bits exponent = type.kind == Type::BFloat ? 0x7f80 : type.width == 16 ? 0x7c00 : 0x7f800000;
    return flushes && type.width < 64 && (bits & exponent) == 0 ? bits & Bits(1) << (type.width - 1)
                                                                : bits;
  }
  double read(Type type, Bits bits) const { return decode(type, flush(type, bits)); }
  Bits write(Type type, double value) const {
    if (saturates)
      value = std::fmin(std::fmax(value, 0), 1);
    return flush(type, encode(type, rectifies && value < 0 ? 0 : value));
  }

  bool flushes, saturates, rectifies;
};

/// `min` and `max` order -0 before +0, and prefer a number to a NaN unless they say `.NaN`.
double chooseExtreme(double a, double b, bool isMax, bool keepsNaN) {
  if (std::isunordered(a, b))
    return keepsNaN ? NAN : std::isnan(a) ? b : a;
  return (a == b ? std::signbit(a) : a < b) == isMax ? b : a;
}

using Operation = double (*)(double, double, double);

/// An operation on doubles. Rounding its result again to a narrower type does no harm, except that
/// a float32 `fma` needs its own.
Operation findOperation(const Statement &statement) {
#define OP(name, expression)                                                                       \
  {                                                                                                \
    name, [](double a, double b, double c) -> double { return expression; }                        \
  }
  static const std::map<std::string_view, Operation> operations = {
      OP("add", a + b),
      OP("sub", a - b),
      OP("mul", (a * b)),
      OP("div", a / b),
      OP("fma", std::fma(a, b, c)),
      OP("fma.f32", std::fma(float(a), float(b), float(c))),
      OP("min", chooseExtreme(a, b, false, false)),
      OP("max", chooseExtreme(a, b, true, false)),
      OP("min.NaN", chooseExtreme(a, b, false, true)),
      OP("max.NaN", chooseExtreme(a, b, true, true)),
      OP("neg", -a),
      OP("abs", std::abs(a)),
      OP("sqrt", std::sqrt(a)),
      OP("rcp", 1 / a),
      OP("rsqrt", 1 / std::sqrt(a)),
      OP("ex2", std::exp2(a)),
      OP("lg2", std::log2(a)),
      OP("sin", std::sin(a)),
      OP("cos", std::cos(a)),
      OP("tanh", std::tanh(a))};
#undef OP
  std::string name(statement.opcode);
  name += statement.has("NaN")                              ? ".NaN"
          : name == "fma" && statement.types[0].width == 32 ? ".f32"
                                                            : "";
  auto found = operations.find(name);
  if (found == operations.end() || statement.has("abs"))
    Statement::refuse();
  return found->second;
}

/// The commonest instructions, without the detour through doubles. Returns null for any other.
Action decodePlainFloat32(const Statement &statement) {
  auto lift = [&](auto operation) {
    return mapLanes(statement,
                    [=](Bits a, Bits b) { return fromFloat(operation(toFloat(a), toFloat(b))); });
  };
  std::string_view opcode = statement.opcode;
  if (opcode == "fma")
    return mapLanes(statement, [](Bits a, Bits b, Bits c) {
      return fromFloat(std::fma(toFloat(a), toFloat(b), toFloat(c)));
    });
  if (opcode == "setp")
    return mapLanes(statement, [accepted = getAcceptedOutcomes(statement)](Bits a, Bits b) {
      return (accepted & compare(toFloat(a), toFloat(b))) != 0;
    });
  return opcode == "add"   ? lift(std::plus())
         : opcode == "sub" ? lift(std::minus())
         : opcode == "mul" ? lift(std::multiplies())
         : opcode == "div" ? lift(std::divides())
                           : nullptr;
}

Action decodeArithmetic(const Statement &statement) {
  Type type = statement.types[0];
  if (statement.opcode == "copysign")
    return mapLanes(statement, [sign = Bits(1) << (type.width - 1)](Bits a, Bits b) {
      return (a & sign) | (b & ~sign);
    });
  // In a mixed instruction such as `fma.f32.f16`, only the last operand has the result's type.
  Type first = statement.types.back(), second = statement.opcode == "fma" ? first : type;
  bool folds = statement.operands.size() == 4 && statement.opcode != "fma";
  auto compute = [=, modifiers = Modifiers(statement),
                  operation = findOperation(statement)](Bits a, Bits b, Bits c) {
    double third = modifiers.read(type, c);
    double result = operation(modifiers.read(first, a), modifiers.read(second, b), third);
    return modifiers.write(type, folds ? operation(result, third, 0) : result);
  };
  if (!type.isPair)
    return mapLanes(statement, compute);
  return mapLanes(statement, [compute, width = type.width](Bits a, Bits b, Bits c) {
    return compute(a, b, c) | compute(a >> width, b >> width, c >> width) << width;
  });
}

Action decodeComparison(const Statement &statement) {
  auto compareAt = [&](const Statement &own, unsigned shift) {
    return mapLanes(own, [shift, type = own.types[0], modifiers = Modifiers(own),
                          accepted = getAcceptedOutcomes(own)](Bits a, Bits b) {
      return (accepted &
              compare(modifiers.read(type, a >> shift), modifiers.read(type, b >> shift))) != 0;
    });
  };
  Action low = compareAt(statement, 0);
  if (!statement.secondResult)
    return low;
  Statement upper = statement;
  upper.operands[0] = *statement.secondResult;
  return [low, high = compareAt(upper, statement.types[0].width)](Warp &warp) {
    low(warp);
    high(warp);
  };
}

/// Converts a whole number with saturation. What a NaN becomes depends on the types.
Bits convertToInteger(double value, Type to, Type from) {
  if (std::isnan(value))
    return from.width == 64 || to.width == 64 ? Bits(1) << (to.width - 1) : 0;
  bool isSigned = to.kind == Type::Signed;
  __int128 limit = __int128(1) << (to.width - isSigned);
  __int128 whole =
      std::abs(value) < 0x1p62 ? int64_t(value) : __int128(std::clamp(value, -1e30, 1e30));
  return Bits(std::clamp(whole, isSigned ? -limit : 0, limit - 1));
}

Action decodeConversion(const Statement &statement) {
  Type to = statement.types[0], from = statement.types.at(1);
  if (statement.has("satfinite") || statement.has("rna") || from.isPair)
    Statement::refuse();
  Modifiers modifiers(statement);
  if (to.isPair)
    return mapLanes(statement, [=](Bits high, Bits low) {
      return modifiers.write(to, decode(from, high)) << to.width |
             modifiers.write(to, decode(from, low));
    });
  if (!from.isFloat())
    return mapLanes(statement, [=](Bits a) {
      auto convert = [&](auto value) { return to.width == 32 ? float(value) : double(value); };
      return modifiers.write(to, from.kind == Type::Signed ? convert(int64_t(from.extend(a)))
                                                           : convert(from.extend(a)));
    });
  using Rounder = double (*)(double);
  Rounder round = statement.has("rzi")   ? Rounder(std::trunc)
                  : statement.has("rmi") ? Rounder(std::floor)
                  : statement.has("rpi") ? Rounder(std::ceil)
                  : statement.has("rni") ? Rounder(std::nearbyint)
                                         : nullptr;
  return mapLanes(statement, [=](Bits a) {
    double value = round ? round(modifiers.read(from, a)) : modifiers.read(from, a);
    return to.isFloat() ? modifiers.write(to, value) : convertToInteger(value, to, from);
  });
}

Action decodeInCurrentMode(const Statement &statement) {
  if (statement.opcode == "cvt")
    return decodeConversion(statement);
  Type type = statement.types.back();
  if (type.width == 32 && !type.isPair && Modifiers(statement).isEmpty())
    if (Action action = decodePlainFloat32(statement))
      return action;
  return statement.opcode == "setp" ? decodeComparison(statement) : decodeArithmetic(statement);
}

} // namespace

Action decodeFloat(const Statement &statement) {
  Action action = decodeInCurrentMode(statement);
  int mode = statement.has("rz")   ? FE_TOWARDZERO
             : statement.has("rm") ? FE_DOWNWARD
             : statement.has("rp") ? FE_UPWARD
                                   : FE_TONEAREST;
  if (mode == FE_TONEAREST)
    return action;
  return [=](Warp &warp) {
    std::fesetround(mode);
    action(warp);
    std::fesetround(FE_TONEAREST);
  };
}

} // namespace standin::ptx
