// Reading lanes that lie close together, but not in a row, with a few vector loads and shuffles.
//
//   a stride of 2   x . x . x . x      a flip       d c b a
//   repeats         a a b b c c d d    two planes   a0 b0 a1 b1 a2 b2 a3 b3
//
// Lanes whose distances are small constants make a *run*. The first three have one run, and the
// last has two.

#include "codegen/CPU/CpuBuilder.h"

namespace dropforge {
namespace {

/// With a longer stride, loading each lane by itself is as fast.
constexpr int64_t longestStride = 4;

struct Run {
  Dim origin;
  /// Each of its lanes, with that lane's distance from `origin`.
  SmallVector<std::pair<int64_t, int64_t>> lanes = {};
  int64_t lowest = 0, highest = 0;

  int64_t getSpan() const { return highest - lowest + 1; }
};

/// Returns nothing if the runs are too many or too sparse to be worth loading.
SmallVector<Run> findRuns(const Dim &offset, const Lanes &lanes) {
  SmallVector<Run> runs;
  for (int64_t lane : llvm::seq(lanes.count)) {
    Dim own = offset.substitute(lanes.lane, lane);
    Run *run = llvm::find_if(runs, [&](const Run &other) {
      std::optional<int64_t> distance = (own - other.origin).getStatic();
      return distance && *distance >= other.lowest - longestStride &&
             *distance <= other.highest + longestStride;
    });
    if (run == runs.end())
      run = &runs.emplace_back(Run{own});
    if (2 * int64_t(runs.size()) > lanes.count)
      return {};
    int64_t distance = (own - run->origin).getConstantTerm();
    run->lanes.emplace_back(lane, distance);
    run->lowest = std::min(run->lowest, distance);
    run->highest = std::max(run->highest, distance);
  }
  return runs;
}

bool hasRepeats(const Run &run) {
  return llvm::SmallDenseSet<int64_t>(llvm::from_range, llvm::make_second_range(run.lanes)).size() <
         run.lanes.size();
}

} // namespace

Value CpuBuilder::tryShuffledLoad(Value buffer, const Dim &offset, const Lanes &lanes) {
  if (!isUniform(offset.substitute(lanes.lane, 0)))
    return nullptr;
  SmallVector<Run> runs = findRuns(offset, lanes);
  if (runs.empty() || (lanes.mask && llvm::any_of(runs, hasRepeats)))
    return nullptr;
  auto zeros = [&](Type element) -> Value {
    return arith::ConstantOp::create(*this, getZeroAttr(VectorType::get(lanes.count, element)));
  };
  Value result = zeros(getElementType(buffer));
  for (const Run &run : runs) {
    // The last piece of a run overlaps the one before, so that nothing past the run is read.
    int64_t length = std::min(run.getSpan(), lanes.count);
    for (int64_t next = run.lowest; next <= run.highest; next += length) {
      int64_t first = std::min(next, run.highest + 1 - length);
      auto sources = llvm::to_vector(llvm::seq(lanes.count));
      SmallVector<int64_t> readers(length, lanes.count), places(lanes.count, 0);
      for (auto [lane, distance] : run.lanes)
        if (distance >= next && distance < first + length) {
          sources[lane] = lanes.count + lane;
          places[lane] = distance - first;
          readers[distance - first] = lane;
        }
      Lanes piece = makeLanes(length);
      if (lanes.mask)
        piece.mask = vector::ShuffleOp::create(*this, lanes.mask, zeros(getI1Type()), readers);
      Value loaded = loadContiguous(buffer, run.origin + first, piece);
      result = vector::ShuffleOp::create(
          *this, result, vector::ShuffleOp::create(*this, loaded, loaded, places), sources);
    }
  }
  return result;
}

} // namespace dropforge
