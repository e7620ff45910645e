// The instructions in which the lanes of a warp exchange values. The scheduler runs one only when
// all the live lanes that it names have arrived.

#include "test/cuda/stand_in/ptx/Statement.h"

namespace standin::ptx {
namespace {

/// Makes an action that gives each lane `compute(values, members, lane)`, where `values` is the
/// second operand and `members` are the lanes that take part with it.
Action combineLanes(const Statement &statement, auto compute) {
  return [=, at = statement.operands](Warp &warp) {
    Lanes values = warp.read(at[1]), members = warp.read(at.back());
    warp.write(at[0], [&](unsigned lane) -> Bits {
      return compute(values, Mask(members[lane]) & warp.active, lane);
    });
  };
}

Mask findLanes(Mask members, auto holds) {
  Mask found = 0;
  forEachLane(members, [&](unsigned lane) { found |= Mask(holds(lane)) << lane; });
  return found;
}

Action decodeShuffle(const Statement &statement) {
  return [at = statement.operands, isInRange = statement.secondResult, isUp = statement.has("up"),
          isDown = statement.has("down"), isButterfly = statement.has("bfly")](Warp &warp) {
    Lanes values = warp.read(at[1]);
    const Lanes &amounts = warp.read(at[2]), &limits = warp.read(at[3]),
                &members = warp.read(at[4]);
    warp.write(at[0], [&](int lane) {
      int amount = int(amounts[lane] & 31), segment = int(limits[lane] >> 8 & 31),
          bound = (lane & segment) | (int(limits[lane] & 31) & ~segment);
      int source = isUp          ? lane - amount
                   : isDown      ? lane + amount
                   : isButterfly ? lane ^ amount
                                 : (lane & segment) | (amount & ~segment);
      bool fits = isUp ? source >= bound : source <= bound;
      source = fits ? source : lane;
      if (isInRange)
        warp.registers[isInRange->index][lane] = fits;
      return (members[lane] & warp.active) >> source & 1 ? values[source] : garbage;
    });
  };
}

Action decodeVote(const Statement &statement) {
  return combineLanes(
      statement,
      [isBallot = statement.has("ballot"), isAll = statement.has("all"),
       isAny = statement.has("any")](const Lanes &values, Mask members, unsigned) -> Bits {
        Mask ayes = findLanes(members, [&](unsigned lane) { return values[lane] & 1; });
        return isBallot ? ayes
               : isAll  ? ayes == members
               : isAny  ? ayes != 0
                        : ayes == 0 || ayes == members;
      });
}

Action decodeMatch(const Statement &statement) {
  Action match =
      combineLanes(statement, [type = statement.types.at(0), isAll = statement.has("all")](
                                  const Lanes &values, Mask members, unsigned own) {
        Mask equal = findLanes(
            members, [&](unsigned lane) { return type.truncate(values[lane] ^ values[own]) == 0; });
        return isAll && equal != members ? 0 : equal;
      });
  return [match, result = statement.operands[0], matches = statement.secondResult](Warp &warp) {
    match(warp);
    if (matches)
      warp.write(*matches, [&](unsigned lane) { return warp.read(result)[lane] != 0; });
  };
}

Action decodeReduction(const Statement &statement) {
  return combineLanes(statement, [combine = decodeCombiner(statement)](const Lanes &values,
                                                                       Mask members, unsigned own) {
    Bits result = values[own];
    forEachLane(members & ~(1U << own),
                [&](unsigned lane) { result = combine(result, values[lane]); });
    return result;
  });
}

} // namespace

Action decodeCollective(const Statement &statement) {
  require(statement.has("sync"), "a warp's collective does not name its lanes");
  if (statement.opcode == "bar")
    return [](Warp &warp) {
      if (warp.launch->races)
        warp.launch->races->passWarpBarrier(warp.firstThread, warp.active);
    };
  return statement.opcode == "shfl"    ? decodeShuffle(statement)
         : statement.opcode == "vote"  ? decodeVote(statement)
         : statement.opcode == "match" ? decodeMatch(statement)
                                       : decodeReduction(statement);
}

} // namespace standin::ptx
