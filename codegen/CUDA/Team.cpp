#include "codegen/CUDA/Team.h"

namespace dropforge {

Team::Team(GpuBuilder &builder, Layout layout, int64_t size, const Dim &block, const Dim &items)
    : builder(builder), size(size), stride(layout == Row ? 1 : builder.getBlockThreads() / size),
      membersPerWarp(std::clamp<int64_t>(Gpu::warpSize / stride, 1, size)) {
  int64_t teams = builder.getBlockThreads() / size;
  Shape position = builder.unravel(builder.getThread(), {teams / stride, size, stride});
  member = position[1];
  number = position[0] + position[2];
  Dim wanted = block * teams + number;
  isNeeded = mod(items, teams) == 0 ? builder.emitBool(true) : builder.isLess(wanted, items);
  item = builder.select(isNeeded, wanted, items - 1, items);
}

void Team::inLeader(function_ref<void()> body) const {
  builder.when(isNeeded, [&] { builder.when(builder.isLess(member, 1), body); });
}

Values Team::exchangeBetweenWarps(Value vector, Value isSender) const {
  int64_t warps = size / membersPerWarp, teams = builder.getBlockThreads() / size;
  Lanes lanes = builder.makeLanes(getLaneCount(vector));
  Value shared = builder.allocateShared(getElementType(vector), warps * teams * lanes.count);
  auto getOffset = [&](const Dim &warp) {
    return (warp * teams + number) * lanes.count + lanes.lane;
  };
  builder.when(isSender, [&] {
    builder.store(vector, shared, getOffset(floorDiv(member, membersPerWarp)), lanes);
  });
  builder.synchronize();
  Values vectors = llvm::map_to_vector(
      llvm::seq(warps), [&](int64_t warp) { return builder.load(shared, getOffset(warp), lanes); });
  // In a loop, the next iteration's store must wait for these loads.
  if (vectors.front().getDefiningOp()->getParentOfType<mlir::LoopLikeOpInterface>())
    builder.synchronize();
  return vectors;
}

Value Team::combine(Arithmetic math, BinaryKind kind, Value vector) const {
  for (int64_t distance = membersPerWarp / 2; distance > 0; distance /= 2)
    vector = math.binary(kind, vector, builder.shuffleXor(vector, distance * stride));
  if (membersPerWarp == size)
    return vector;
  Values ofWarps = exchangeBetweenWarps(vector, builder.isLess(mod(member, membersPerWarp), 1));
  for (size_t half = ofWarps.size() / 2; half > 0; half /= 2)
    for (size_t warp : llvm::seq(half))
      ofWarps[warp] = math.binary(kind, ofWarps[warp], ofWarps[warp + half]);
  return ofWarps.front();
}

/// Inside a warp, this is the scan of Kogge and Stone.
std::pair<Value, Value> Team::scan(Arithmetic math, Value vector) const {
  Dim inWarp = mod(member, membersPerWarp);
  Value zero = math.splat(0, getLaneCount(vector)), inclusive = vector;
  auto receive = [&](int64_t distance) {
    Value received = builder.shuffleUp(inclusive, distance);
    return math.select(builder.isLess(inWarp, distance), zero, received);
  };
  for (int64_t distance = 1; distance < membersPerWarp; distance *= 2)
    inclusive = math.add(receive(distance), inclusive);
  Value before = receive(1);
  if (membersPerWarp == size)
    return {before, builder.shuffleFrom(inclusive, mod(number * size, Gpu::warpSize) + size - 1)};

  Value total = zero, earlierWarps = zero;
  Values ofWarps = exchangeBetweenWarps(inclusive, builder.isLess(membersPerWarp - 2, inWarp));
  for (auto [warp, sum] : llvm::enumerate(ofWarps)) {
    total = math.add(total, sum);
    earlierWarps = math.select(builder.isLess(member, int64_t(warp + 1) * membersPerWarp),
                               earlierWarps, total);
  }
  return {math.add(earlierWarps, before), total};
}

static int64_t chooseTeamSize(const Dim &rows, int64_t steps, int64_t stepsPerMember) {
  // Fewer members would not read whole sectors of memory.
  constexpr int64_t fewestMembers = 8;
  auto size = int64_t(std::bit_ceil<uint64_t>(llvm::divideCeil(steps, stepsPerMember)));
  // If the rows cannot fill the GPU, larger teams at least finish sooner.
  while (size < steps &&
         (size < fewestMembers ||
          (size < Gpu::blockThreads && isKnownLess(rows * size, Gpu::residentThreads / 4))))
    size *= 2;
  return std::min(size, Gpu::maxBlockThreads);
}

void forEachTeam(GpuBuilder &builder, const Dim &rows, const Dim &steps, int64_t stepsPerMember,
                 function_ref<void(const Team &)> body) {
  constexpr int64_t smallestBlock = 128;
  if (std::optional<int64_t> known = steps.getStatic()) {
    int64_t size = chooseTeamSize(rows, *known, stepsPerMember),
            threads = std::max(size, smallestBlock);
    Dim block = builder.distributeBlocks(ceilDiv(rows, threads / size), threads)[0];
    return body(Team(builder, Team::Row, size, block, rows));
  }
  // A warp keeps a row until a block's threads would each have a quarter of their steps.
  int64_t longest = Gpu::blockThreads * stepsPerMember / 4;
  Dim isLong = min(floorDiv(steps, longest + 1), 1);
  Dim blocks = isLong * rows + (1 - isLong) * ceilDiv(rows, Gpu::blockThreads / Gpu::warpSize);
  Dim block = builder.distributeBlocks(blocks, Gpu::blockThreads)[0];
  builder.preferRegistersToOccupancy();
  auto withSize = [&](int64_t size) {
    return [&, size] { body(Team(builder, Team::Row, size, block, rows)); };
  };
  builder.when(builder.isLess(longest, steps), withSize(Gpu::blockThreads),
               withSize(Gpu::warpSize));
}

} // namespace dropforge
