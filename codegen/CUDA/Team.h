// The threads of a block that work on one item together, such as a row or a column of a matrix.
//
// A team's size is a power of two, from one thread to the whole block. Its members combine their
// values in a fixed order: with shuffles inside a warp, and through shared memory between warps.

#ifndef DROPFORGE_CODEGEN_CUDA_TEAM_H
#define DROPFORGE_CODEGEN_CUDA_TEAM_H

#include "codegen/CUDA/GpuBuilder.h"

namespace dropforge {

class Team {
public:
  /// Which threads form a team. Neighbouring threads should read neighbouring elements.
  enum Layout : uint8_t {
    Row,   ///< The members are neighbours.
    Column ///< The teams are neighbours, and their members alternate.
  };

  /// Divides the block into teams of `size`, of which each takes the next of `items`, counting
  /// through the blocks. A spare team in the last block repeats the last item, since it must still
  /// take part in shuffles and barriers.
  Team(GpuBuilder &builder, Layout layout, int64_t size, const Dim &block, const Dim &items);

  /// Combines the members' vectors, lane by lane. All members get the result.
  Value combine(Arithmetic math, BinaryKind kind, Value vector) const;
  /// For a `Row`: the sum of the vectors of the members before this one, and the sum of all.
  std::pair<Value, Value> scan(Arithmetic math, Value vector) const;
  /// Runs `body` in the first member, unless the team is spare.
  void inLeader(function_ref<void()> body) const;
  /// This member's share of `count` things.
  GpuBuilder::Stride share(const Dim &count) const { return {member, size, count}; }

  GpuBuilder &builder;
  const int64_t size;
  Dim item, member;
  Value isNeeded; ///< An `i1`, which is false in a spare team.

private:
  /// Returns one vector for each warp of the team: that of the member for which `isSender` holds.
  Values exchangeBetweenWarps(Value vector, Value isSender) const;

  int64_t stride;         ///< The difference between the thread numbers of two members in turn.
  int64_t membersPerWarp; ///< Of one team.
  Dim number;             ///< The team's, in its block.
};

/// Gives each of `rows` a `Row` team, in which a member has about `stepsPerMember` of the row's
/// `steps`. If those are symbolic, `body` is emitted twice: for a warp, and for a whole block.
void forEachTeam(GpuBuilder &builder, const Dim &rows, const Dim &steps, int64_t stepsPerMember,
                 function_ref<void(const Team &)> body);

} // namespace dropforge

#endif
