// A parsed instruction, and the decoders that give it its meaning.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_PTX_STATEMENT_H
#define DROPFORGE_TEST_CUDA_STAND_IN_PTX_STATEMENT_H

#include "test/cuda/stand_in/ptx/Machine.h"

#include <algorithm>

namespace standin::ptx {

/// A type such as `s32` or `bf16x2`. A predicate is an unsigned integer of one bit.
struct Type {
  enum Kind : uint8_t { Unsigned, Signed, Float, BFloat };

  bool isFloat() const { return kind >= Float; }
  Bits truncate(Bits bits) const { return bits << (64 - width) >> (64 - width); }
  /// Extends an integer to 64 bits.
  Bits extend(Bits bits) const {
    return kind == Signed ? int64_t(bits << (64 - width)) >> (64 - width) : truncate(bits);
  }
  __int128 toInteger(Bits bits) const {
    return kind == Signed ? __int128(int64_t(extend(bits))) : truncate(bits);
  }

  Kind kind;
  unsigned width; ///< The bits of one element.
  bool isPair;
};

/// One parsed instruction, such as `add.rn.f32 %f1, %f2, %f3`. The operands of a list in braces are
/// spliced in among the others.
struct Statement {
  bool has(std::string_view modifier) const { return std::ranges::count(modifiers, modifier) > 0; }
  [[noreturn]] static void refuse() { throw Violation("the stand-in lacks this instruction"); }

  std::string_view opcode;
  std::vector<std::string_view> modifiers = {};
  std::vector<Type> types = {};
  std::vector<Operand> operands = {};
  std::optional<Operand> secondResult = std::nullopt; ///< The `q` of `p|q`.
  Bits offset = 0;                                    ///< The constant in `[address+offset]`.
  bool startsWithList = false;
};

/// Makes an action that sets the first operand to `compute` of up to four others.
Action mapLanes(const Statement &statement, auto compute) {
  std::array<Operand, 5> at = {};
  require(statement.operands.size() <= at.size(), "the instruction has too many operands");
  std::ranges::copy(statement.operands, at.begin());
  return [=](Warp &warp) {
    const Lanes &a = warp.read(at[1]), &b = warp.read(at[2]), &c = warp.read(at[3]),
                &d = warp.read(at[4]);
    warp.write(at[0], [&, compute](unsigned lane) -> Bits {
      if constexpr (std::is_invocable_v<decltype(compute), Bits>)
        return compute(a[lane]);
      else if constexpr (std::is_invocable_v<decltype(compute), Bits, Bits>)
        return compute(a[lane], b[lane]);
      else if constexpr (std::is_invocable_v<decltype(compute), Bits, Bits, Bits>)
        return compute(a[lane], b[lane], c[lane]);
      else
        return compute(a[lane], b[lane], c[lane], d[lane]);
    });
  };
}

/// The outcomes for which a `setp` is true, as a set of what `compare` returns.
unsigned getAcceptedOutcomes(const Statement &statement);
/// Returns 1 for less, 2 for equal, 4 for greater and 8 for unordered.
unsigned compare(auto x, auto y) {
  unsigned outcome = (x < y) | (x == y) << 1 | (x > y) << 2;
  return outcome | (outcome == 0) << 3;
}
/// The integer operation that an `atom`, `red` or `redux` names.
std::function<Bits(Bits, Bits)> decodeCombiner(const Statement &statement);

// Each decoder throws for an instruction that the stand-in lacks.

/// Moves, selections, and operations on integers and bits.
Action decodeInteger(const Statement &statement);
/// Arithmetic, comparisons and conversions that involve a floating-point type.
Action decodeFloat(const Statement &statement);
/// `ld`, `ldu`, `st`, `atom` and `red`.
Action decodeAccess(const Statement &statement);
/// `shfl`, `vote`, `match`, `redux` and `bar.warp.sync`, whose last operand names their lanes.
Action decodeCollective(const Statement &statement);

} // namespace standin::ptx

#endif
