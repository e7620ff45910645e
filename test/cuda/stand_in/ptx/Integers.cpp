// The semantics of PTX's moves, and of its operations on integers and bits.

#include "test/cuda/stand_in/ptx/Statement.h"

namespace standin::ptx {
namespace {

using Wide = __int128;

Bits getLowMask(unsigned count) { return count >= 64 ? ~Bits(0) : (Bits(1) << count) - 1; }
Bits join(Bits low, Bits high) { return uint32_t(low) | high << 32; }

/// A `mov` may also pack a list of registers into one, or unpack it.
Action decodeMove(const Statement &statement) {
  const std::vector<Operand> &at = statement.operands;
  if (at.size() == 2)
    return mapLanes(statement, [](Bits a) { return a; });
  // The parser has split a register of 128 bits into two.
  if (statement.types[0].width == 128)
    return [at](Warp &warp) {
      for (size_t half = 0; half < 2; ++half)
        warp.write(at[half], [&](unsigned lane) { return warp.read(at.at(2 + half))[lane]; });
    };
  unsigned count = at.size() - 1, width = statement.types[0].width / count;
  if (statement.startsWithList)
    return [=](Warp &warp) {
      const Lanes &whole = warp.read(at.back());
      for (unsigned part = 0; part < count; ++part)
        warp.write(at[part], [&](unsigned lane) { return whole[lane] >> part * width; });
    };
  Bits mask = getLowMask(width);
  if (count == 2)
    return mapLanes(statement, [=](Bits a, Bits b) { return (a & mask) | b << width; });
  return mapLanes(statement, [=](Bits a, Bits b, Bits c, Bits d) {
    return (a & mask) | (b & mask) << width | (c & mask) << 2 * width | d << 3 * width;
  });
}

/// The forms with a carry, which libdevice uses for multiword arithmetic.
Action decodeCarrying(const Statement &statement) {
  std::string_view opcode = statement.opcode;
  return [at = statement.operands, type = statement.types[0], isHigh = statement.has("hi"),
          multiplies = opcode.starts_with('m'), subtracts = opcode.starts_with("sub"),
          takesCarry = opcode.ends_with('c'), givesCarry = statement.has("cc")](Warp &warp) {
    warp.write(at[0], [&](unsigned lane) {
      using Unsigned = unsigned __int128;
      Unsigned left = type.toInteger(warp.read(at[1])[lane]);
      if (multiplies)
        left = left * type.toInteger(warp.read(at[2])[lane]) >> (isHigh ? type.width : 0);
      left = type.truncate(Bits(left));
      Bits right = type.truncate(warp.read(at.back())[lane]);
      bool carry = takesCarry && warp.carries >> lane & 1;
      Unsigned result = subtracts ? left - right - carry : left + right + carry;
      if (givesCarry)
        warp.carries = (warp.carries & ~(1U << lane)) | Mask(result >> type.width & 1) << lane;
      return Bits(result);
    });
  };
}

Bits permuteBytes(Bits a, Bits b, Bits selectors) {
  Bits result = 0;
  for (int position = 0; position < 4; ++position, selectors >>= 4) {
    auto byte = int8_t(join(a, b) >> 8 * (selectors & 7));
    result |= Bits(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * position;
  }
  return result;
}

/// `lop3`, whose last operand is the truth table.
Bits applyTruthTable(Bits a, Bits b, Bits c, Bits table) {
  Bits result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1)
      result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

Action decodeBitField(const Statement &statement) {
  std::string_view opcode = statement.opcode;
  Type type = statement.types[0];
  if (opcode == "popc")
    return mapLanes(statement, [=](Bits a) { return std::popcount(type.truncate(a)); });
  if (opcode == "clz")
    return mapLanes(statement,
                    [=](Bits a) { return type.width - std::bit_width(type.truncate(a)); });
  if (opcode == "brev")
    return mapLanes(statement,
                    [=](Bits a) { return __builtin_bitreverse64(a) >> (64 - type.width); });
  if (opcode == "bfind")
    return mapLanes(statement, [=, givesShift = statement.has("shiftamt")](Bits a) -> Bits {
      Bits length = std::bit_width(type.truncate(type.toInteger(a) < 0 ? ~a : a));
      return givesShift && length > 0 ? type.width - length : length - 1;
    });
  if (opcode == "bfe")
    return mapLanes(statement, [=](Bits a, Bits start, Bits length) -> Bits {
      Type field = {type.kind, std::min<unsigned>(uint8_t(length), 64), false};
      return field.width == 0
                 ? 0
                 : field.extend(Bits(type.toInteger(a) >> std::min<int>(uint8_t(start), 64)));
    });
  if (opcode == "bfi")
    return mapLanes(statement, [](Bits field, Bits base, Bits start, Bits length) {
      if (uint8_t(start) >= 64)
        return base;
      Bits mask = getLowMask(uint8_t(length)) << uint8_t(start);
      return (base & ~mask) | (field << uint8_t(start) & mask);
    });
  if (opcode == "prmt" && statement.modifiers.empty())
    return mapLanes(statement, permuteBytes);
  if (opcode == "lop3")
    return mapLanes(statement, applyTruthTable);
  if (opcode == "shf")
    return mapLanes(statement, [isLeft = statement.has("l"),
                                wraps = statement.has("wrap")](Bits a, Bits b, Bits amount) {
      amount = wraps ? amount % 32 : std::min(uint32_t(amount), 32U);
      return isLeft ? join(a, b) << amount >> 32 : join(a, b) >> amount;
    });
  Statement::refuse();
}

/// The operations whose results depend on the width and the sign of `Int`.
template <typename Int>
Action decodeTyped(const Statement &statement) {
  std::string_view opcode = statement.opcode;
  constexpr unsigned width = 8 * sizeof(Int);
  if (opcode == "setp")
    return mapLanes(statement, [accepted = getAcceptedOutcomes(statement)](Bits a, Bits b) {
      return (accepted & compare(Int(a), Int(b))) != 0;
    });
  if (opcode == "min")
    return mapLanes(statement, [](Bits a, Bits b) { return std::min(Int(a), Int(b)); });
  if (opcode == "max")
    return mapLanes(statement, [](Bits a, Bits b) { return std::max(Int(a), Int(b)); });
  if (opcode == "abs")
    return mapLanes(statement, [](Bits a) { return Int(a) < 0 ? -a : a; });
  if (opcode == "shr")
    return mapLanes(statement, [](Bits a, Bits b) -> Bits {
      return uint32_t(b) < width ? Int(a) >> uint32_t(b) : Int(a) >> (width - 1) >> 1;
    });
  if (opcode == "div" || opcode == "rem")
    return mapLanes(statement, [isQuotient = opcode == "div"](Bits a, Bits b) -> Bits {
      if (Int(b) == 0)
        return garbage;
      // The host would trap on the lowest integer divided by -1.
      if (std::is_signed_v<Int> && Int(b) == Int(-1))
        return isQuotient ? -a : 0;
      return isQuotient ? Int(a) / Int(b) : Int(a) % Int(b);
    });
  if (opcode == "mul" || opcode == "mad") {
    Bits addendMask = opcode == "mad" ? ~Bits(0) : 0;
    if (statement.has("hi"))
      return mapLanes(statement, [=](Bits a, Bits b, Bits c) {
        return Bits((unsigned __int128)Wide(Int(a)) * Wide(Int(b)) >> width) + (c & addendMask);
      });
    return mapLanes(statement, [=](Bits a, Bits b, Bits c) {
      return Bits(Int(a)) * Bits(Int(b)) + (c & addendMask);
    });
  }
  return decodeBitField(statement);
}

} // namespace

unsigned getAcceptedOutcomes(const Statement &statement) {
  static const std::map<std::string_view, unsigned> outcomes = {
      {"lt", 1},  {"lo", 1},   {"eq", 2},   {"le", 3},   {"ls", 3},   {"gt", 4},
      {"hi", 4},  {"ne", 5},   {"ge", 6},   {"hs", 6},   {"num", 7},  {"nan", 8},
      {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  require(statement.operands.size() == 3 &&
              statement.secondResult.has_value() == statement.types[0].isPair,
          "the stand-in lacks a comparison that combines");
  return outcomes.at(statement.modifiers.at(0));
}

std::function<Bits(Bits, Bits)> decodeCombiner(const Statement &statement) {
  Type type = statement.types.at(0);
  if (type.isFloat())
    Statement::refuse();
  if (statement.has("add"))
    return std::plus();
  if (statement.has("and"))
    return std::bit_and();
  if (statement.has("or"))
    return std::bit_or();
  if (statement.has("xor"))
    return std::bit_xor();
  if (statement.has("exch"))
    return [](Bits, Bits b) { return b; };
  if (statement.has("inc"))
    return [](Bits a, Bits b) { return a >= b ? 0 : a + 1; };
  if (statement.has("dec"))
    return [](Bits a, Bits b) { return a == 0 || a > b ? b : a - 1; };
  if (statement.has("min") || statement.has("max"))
    return [type, isMin = statement.has("min")](Bits a, Bits b) {
      return (type.toInteger(a) < type.toInteger(b)) == isMin ? a : b;
    };
  Statement::refuse();
}

Action decodeInteger(const Statement &statement) {
  std::string_view opcode = statement.opcode;
  Type type = statement.types[0];
  if (opcode == "mov" || opcode == "cvta")
    return decodeMove(statement);
  if (opcode == "selp")
    return mapLanes(
        statement, [](Bits a, Bits b, Bits condition) { return b ^ ((a ^ b) & -(condition & 1)); });
  if (statement.has("sat") || statement.has("relu"))
    Statement::refuse();
  if (type.isPair) {
    if (opcode != "add" && opcode != "min" && opcode != "max")
      Statement::refuse();
    auto combine = decodeCombiner({.opcode = opcode, .modifiers = {opcode}, .types = {type}});
    return mapLanes(statement, [=](Bits a, Bits b) {
      return uint16_t(combine(a, b)) | combine(a >> 16, b >> 16) << 16;
    });
  }
  if (opcode == "cvt")
    return mapLanes(statement, [type, from = statement.types.at(1)](Bits a) {
      return type.extend(from.extend(a));
    });
  if (statement.has("cc") || opcode == "addc" || opcode == "subc" || opcode == "madc")
    return decodeCarrying(statement);
  if (opcode == "add")
    return mapLanes(statement, std::plus<Bits>());
  if (opcode == "sub")
    return mapLanes(statement, std::minus<Bits>());
  if (opcode == "neg")
    return mapLanes(statement, std::negate<Bits>());
  if (opcode == "and")
    return mapLanes(statement, std::bit_and<Bits>());
  if (opcode == "or")
    return mapLanes(statement, std::bit_or<Bits>());
  if (opcode == "xor")
    return mapLanes(statement, std::bit_xor<Bits>());
  if (opcode == "not")
    return mapLanes(statement, std::bit_not<Bits>());
  if (opcode == "shl")
    return mapLanes(statement,
                    [](Bits a, Bits b) { return uint32_t(b) < 64 ? a << uint32_t(b) : 0; });
  bool isSigned = type.kind == Type::Signed;
  if (type.width == 16)
    return isSigned ? decodeTyped<int16_t>(statement) : decodeTyped<uint16_t>(statement);
  if (type.width == 32)
    return isSigned ? decodeTyped<int32_t>(statement) : decodeTyped<uint32_t>(statement);
  return isSigned ? decodeTyped<int64_t>(statement) : decodeTyped<uint64_t>(statement);
}

} // namespace standin::ptx
