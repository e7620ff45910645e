// The GPU's schedule for `df.cumulate`. The tensor is seen as `[outer, length, inner]`.

#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Reduce.h"

namespace dropforge {
namespace {

class PrefixScan {
public:
  PrefixScan(GpuBuilder &builder, CumulateOp op)
      : builder(builder), op(op), math(builder, getElementType(op)), shape(getShape(op)),
        outer(ArrayRef(shape).take_front(op.getAxis())),
        inner(ArrayRef(shape).drop_front(op.getAxis() + 1)), length(shape[op.getAxis()]) {}

  /// A product in any other order could overflow where the one from the left does not.
  void emit() {
    product(inner) == 1 && op.getKind() == ReduceKind::Sum ? emitRows() : emitColumns();
  }

private:
  /// A team takes each row, one tile at a time. Each member scans one vector of the tile, and adds
  /// the sum of all that comes before.
  void emitRows() {
    Lanes lanes = builder.makeLanes(builder.chooseWidth(length));
    Dim vectors = floorDiv(length, lanes.count);
    forEachTeam(builder, product(outer), vectors, 1, [&](const Team &team) {
      auto getVector = [&](const Dim &tile) { return tile * team.size + team.member; };
      auto getIndexIn = [&](const Dim &tile) {
        Value exists = builder.isLess(getVector(tile), vectors);
        Dim vector = builder.select(exists, getVector(tile), 0, vectors);
        return getIndex(team.item, vector * lanes.count + lanes.lane, 0);
      };
      auto fetch = [&](const Dim &tile) {
        return Values{ElementEmitter(builder, lanes).emit(op.getInput(), getIndexIn(tile))};
      };
      // Only the last tile has members past the end, and nothing comes after those.
      auto scanTile = [&](const Dim &tile, ValueRange fetched, ValueRange carry) {
        Value sums = scanLanes(fetched[0]);
        auto [before, total] =
            team.scan(math, vector::ShuffleOp::create(builder, sums, sums, {lanes.count - 1}));
        sums = math.add(builder.broadcast(math.add(carry[0], before), lanes.count), sums);
        builder.when(team.isNeeded, [&] {
          builder.when(builder.isLess(getVector(tile), vectors), [&] {
            ElementEmitter(builder, lanes).storeResults(op, getIndexIn(tile), sums);
          });
        });
        return Values{math.add(carry[0], total)};
      };
      builder.loopBatches({0, 1, ceilDiv(vectors, team.size)}, 2, math.splat(0, 1), fetch,
                          scanTile);
    });
  }

  Value scanLanes(Value vector) {
    int64_t count = getLaneCount(vector);
    for (int64_t distance = 1; distance < count; distance *= 2) {
      auto from = llvm::map_to_vector(llvm::seq(count),
                                      [&](int64_t lane) { return count + lane - distance; });
      vector =
          math.add(vector::ShuffleOp::create(builder, math.splat(0, count), vector, from), vector);
    }
    return vector;
  }

  /// A thread takes each vector of columns, and walks down it.
  void emitColumns() {
    Lanes lanes = builder.makeLanes(builder.chooseWidth(product(inner)));
    Shape items = {product(outer), floorDiv(product(inner), lanes.count)};
    BinaryKind kind = getCombiner(op.getKind());
    builder.forEachThread(product(items), [&](const Dim &item) {
      Shape own = builder.unravel(item, items);
      auto getIndexAt = [&](const Dim &position) {
        return getIndex(own[0], position, own[1] * lanes.count + lanes.lane);
      };
      builder.loopBatches(
          {0, 1, length}, 4, math.identity(kind, lanes.count),
          [&](const Dim &position) {
            return Values{ElementEmitter(builder, lanes).emit(op.getInput(), getIndexAt(position))};
          },
          [&](const Dim &position, ValueRange x, ValueRange before) {
            Value total = math.binary(kind, before[0], x[0]);
            ElementEmitter(builder, lanes).storeResults(op, getIndexAt(position), total);
            return Values{total};
          });
    });
  }

  Shape getIndex(const Dim &slice, const Dim &position, const Dim &column) const {
    Shape index = delinearize(slice, outer);
    index.push_back(position);
    index.append(delinearize(column, inner));
    return index;
  }

  GpuBuilder &builder;
  CumulateOp op;
  Arithmetic math;
  Shape shape;
  ArrayRef<Dim> outer, inner;
  Dim length;
};

void scheduleCumulate(GpuBuilder &builder, CumulateOp op) { PrefixScan(builder, op).emit(); }

const RegisterGpuSchedule<CumulateOp> cumulateSchedule({.emit = onGpu<scheduleCumulate>,
                                                        .firstOperand = Prologue::Any,
                                                        .overwrites = Overwrites::Nothing});

} // namespace
} // namespace dropforge
