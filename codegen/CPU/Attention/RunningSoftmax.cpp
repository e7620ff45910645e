#include "codegen/CPU/Attention/RunningSoftmax.h"

#include "codegen/CPU/RowVectors.h"

namespace dropforge {

RunningSoftmax::RunningSoftmax(AttentionTiles &tiles, int64_t rows, int64_t valueSize)
    : weighted(tiles.allocate(rows, valueSize)), tiles(tiles), builder(tiles.builder),
      math(tiles.math), maxima(tiles.allocate(rows, tiles.width)),
      sums(tiles.allocate(rows, tiles.width)) {}

void RunningSoftmax::begin(const Dim &row, Value sink) {
  // The maximum is finite, so that a block of hidden keys gives exponentials of 0 and not NaN.
  Value maximum =
      math.binary(BinaryKind::Max, sink, math.splat(std::numeric_limits<float>::lowest(), 1));
  Value sum = tiles.exponentiate(sink, maximum);
  Lanes lanes = builder.makeLanes(tiles.width);
  tiles.store(builder.broadcast(maximum, lanes.count), maxima, row, lanes.lane, lanes);
  tiles.store(padLanes(builder, math, BinaryKind::Add, sum, Lanes(), lanes.count), sums, row,
              lanes.lane, lanes);
  tiles.clearRows(weighted.from(row), 1);
}

void RunningSoftmax::update(const Dim &first, int64_t rows, const StackMatrix &scores,
                            const Range &vectors) {
  // Each pass works on all rows at once, whose chains of latency then overlap.
  Lanes lanes = builder.makeLanes(tiles.width);
  auto passOverScores = [&](const Values &initial,
                            function_ref<Value(int64_t, const Dim &, Value)> step) {
    return builder.loopCarrying(
        vectors.begin, vectors.end, vectors.end, initial, [&](const Dim &vector, Values carried) {
          for (int64_t row : llvm::seq(rows))
            carried[row] = step(row, vector * lanes.count + lanes.lane, carried[row]);
          return carried;
        });
  };
  Values before;
  for (int64_t row : llvm::seq(rows))
    before.push_back(tiles.load(maxima, first + row, lanes.lane, lanes));
  // The maximum passes over a NaN, which reaches the sum through its exponential.
  Values greatest = passOverScores(before, [&](int64_t row, const Dim &column, Value maximum) {
    Value score = tiles.load(scores, row, column, lanes);
    return math.select(math.compare(Predicate::Lt, maximum, score), score, maximum);
  });
  for (Value &maximum : greatest)
    maximum = vector::BroadcastOp::create(
        builder, maximum.getType(),
        vector::ReductionOp::create(builder, vector::CombiningKind::MAXNUMF, maximum,
                                    arith::FastMathFlags::nnan));

  Values added = passOverScores(
      Values(rows, math.splat(0, lanes.count)), [&](int64_t row, const Dim &column, Value sum) {
        Value exponential =
            tiles.exponentiate(tiles.load(scores, row, column, lanes), greatest[row]);
        tiles.store(exponential, scores, row, column, lanes);
        return math.add(sum, exponential);
      });

  for (int64_t row : llvm::seq(rows)) {
    Value decay = tiles.exponentiate(before[row], greatest[row]);
    Value sum =
        math.multiplyAdd(tiles.load(sums, first + row, lanes.lane, lanes), decay, added[row]);
    tiles.store(sum, sums, first + row, lanes.lane, lanes);
    tiles.store(greatest[row], maxima, first + row, lanes.lane, lanes);
    builder.loopVectors(weighted.stride, lanes.count, [&](const Dim &column, const Lanes &own) {
      tiles.store(math.mul(tiles.load(weighted, first + row, column, own), decay), weighted,
                  first + row, column, own);
    });
  }
}

std::pair<Value, Value> RunningSoftmax::getStatistics(const Dim &row) {
  Lanes lanes = builder.makeLanes(tiles.width);
  Value maximum = tiles.load(maxima, row, 0, Lanes());
  return {maximum, math.combineLanes(BinaryKind::Add, tiles.load(sums, row, lanes.lane, lanes))};
}

} // namespace dropforge
