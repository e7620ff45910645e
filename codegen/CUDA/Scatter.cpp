// The GPU's schedule for `df.scatter`, in which a warp owns a strip of columns in a part of a
// table.
//
// The warp reads 32 indices at a time, and a ballot tells it which of them fall in its part. It
// applies those one row at a time, with the row's strip in registers, so many updates of one row
// wait for memory only once in a batch.

#include "codegen/Schedules/Scatter.h"
#include "codegen/CUDA/Team.h"

namespace dropforge {
namespace {

class BallotScatter {
public:
  BallotScatter(GpuBuilder &builder, ScatterOp op)
      : builder(builder), op(op), operands(builder, op), math(builder, getElementType(op)),
        result(builder.getResults()[0].second),
        lanes(builder.makeLanes(builder.chooseWidth(operands.rowLength))),
        vectors(floorDiv(operands.rowLength, lanes.count)),
        strips(ceilDiv(vectors, Gpu::warpSize)) {}

  void emit() {
    // Each warp reads all indices, so there are only as many as it takes to fill half the GPU.
    constexpr int64_t wantedWarps = Gpu::residentThreads / Gpu::warpSize / 2, warpsPerBlock = 4;
    Dim wantedParts = ceilDiv(wantedWarps, max(operands.tables * strips, 1));
    // A warp that has few indices to read needs at least a vector for each thread to copy.
    Dim usefulParts =
        max(ceilDiv(operands.rows * min(vectors, Gpu::warpSize), Gpu::warpSize), operands.lookups);
    Dim rowsPerPart = max(ceilDiv(operands.rows, max(min(wantedParts, usefulParts), 1)), 1);
    Shape grid = {operands.tables, ceilDiv(operands.rows, rowsPerPart), strips};
    Dim block = builder.distributeBlocks(ceilDiv(product(grid), warpsPerBlock),
                                         warpsPerBlock * Gpu::warpSize)[0];
    builder.preferRegistersToOccupancy();
    Team warp(builder, Team::Row, Gpu::warpSize, block, product(grid));
    builder.when(warp.isNeeded, [&] {
      Shape own = builder.unravel(warp.item, grid);
      table = own[0];
      firstRow = builder.let(own[1] * rowsPerPart);
      rows = builder.let(min(operands.rows - firstRow, rowsPerPart));
      member = warp.member;
      column = own[2] * Gpu::warpSize + member;
      copyBase();
      builder.synchronizeWarp();
      applyUpdates();
    });
  }

private:
  Dim getPosition() const { return column * lanes.count + lanes.lane; }

  /// If a strip is whole rows, then the part is one range of memory.
  void copyBase() {
    auto copy = [&](const GpuBuilder::Stride &items, auto getOffset) {
      builder.loopBatches(
          items, 4, {},
          [&](const Dim &item) { return Values{operands.readBase(getOffset(item), lanes)}; },
          [&](const Dim &item, ValueRange vector, ValueRange) {
            builder.store(vector[0], result, getOffset(item), lanes);
            return Values();
          });
    };
    if (strips == 1)
      return copy({member, Gpu::warpSize, rows * vectors}, [&](const Dim &vector) {
        return operands.getOffset(table, firstRow) + vector * lanes.count + lanes.lane;
      });
    builder.when(builder.isLess(column, vectors), [&] {
      copy({0, 1, rows}, [&](const Dim &row) {
        return operands.getOffset(table, firstRow + row) + getPosition();
      });
    });
  }

  void applyUpdates() {
    // Each thread finds the row of one lookup, counted from the part's first, or `rows` if the
    // lookup is not this warp's.
    auto findRow = [&](const Dim &tile) {
      Dim lookup = tile * Gpu::warpSize + member;
      Value exists = builder.isLess(lookup, operands.lookups);
      auto [row, isValid] = operands.readRow(builder.select(exists, lookup, 0, operands.lookups));
      Value isOwn = arith::AndIOp::create(builder, arith::AndIOp::create(builder, exists, isValid),
                                          builder.isWithin(row - firstRow, rows));
      return Values{builder.emit(builder.select(isOwn, row - firstRow, rows, rows + 2))};
    };
    auto applyTile = [&](const Dim &tile, ValueRange fetched, ValueRange) {
      Dim ownRow = builder.bind(fetched[0], rows + 2);
      loopWhileAny(
          builder.ballot(builder.isLess(ownRow, rows)), {}, [&](Value pending, ValueRange) {
            Value row = builder.shuffleFrom(builder.emit(ownRow, Lanes()), findLowest(pending));
            row = arith::IndexCastOp::create(builder, builder.getIndexType(),
                                             vector::ExtractOp::create(builder, row, 0));
            Value same = builder.ballot(
                arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, row, fetched[0]));
            builder.when(builder.isLess(column, vectors),
                         [&] { updateRow(firstRow + builder.bind(row, rows), tile, same); });
            return Values{arith::XOrIOp::create(builder, pending, same)};
          });
      return Values();
    };
    builder.loopBatches({0, 1, ceilDiv(operands.lookups, Gpu::warpSize)}, 4, {}, findRow,
                        applyTile);
  }

  /// Applies the lookups of `tile` that have a bit in `lookups`, in order.
  void updateRow(const Dim &row, const Dim &tile, Value lookups) {
    Dim offset = operands.getOffset(table, row) + getPosition();
    auto read = [&](const Dim &inTile) {
      Dim lookup = builder.bind(builder.emit(tile * Gpu::warpSize + inTile), operands.lookups);
      return operands.readUpdate(table, lookup, getPosition(), lanes);
    };
    std::optional<BinaryKind> kind = getCombiner(op.getKind());
    if (!kind) {
      Dim last = Gpu::warpSize - 1 - toThread(math::CountLeadingZerosOp::create(builder, lookups));
      return builder.store(math.toStorage(read(last)), result, offset, lanes);
    }
    auto applyBatch = [&](Value pending, ValueRange carried) {
      constexpr int64_t elementsPerBatch = 16;
      Dim first = findLowest(pending);
      SmallVector<std::pair<Value, Value>> updates;
      for (int64_t left = std::min<int64_t>(elementsPerBatch / lanes.count, 4); left > 0; --left) {
        Value exists = isNonZero(pending);
        updates.emplace_back(
            exists, read(builder.select(exists, findLowest(pending), first, Gpu::warpSize)));
        Value lower =
            arith::SubIOp::create(builder, pending, arith::ConstantIntOp::create(builder, 1, 32));
        pending = arith::AndIOp::create(builder, pending, lower);
      }
      Value total = carried[0];
      for (auto [exists, update] : updates)
        total = math.select(exists, math.binary(*kind, total, update), total);
      return Values{pending, total};
    };
    Value total =
        loopWhileAny(lookups, math.fromStorage(builder.load(result, offset, lanes)), applyBatch)[1];
    builder.store(math.toStorage(total), result, offset, lanes);
  }

  /// Loops while `bits` has any. `body` returns the bits that are left, and then the carried
  /// values.
  Values loopWhileAny(Value bits, ValueRange carried,
                      function_ref<Values(Value, ValueRange)> body) {
    Values initial = {bits};
    llvm::append_range(initial, carried);
    auto test = [&](OpBuilder &, Location, ValueRange state) {
      scf::ConditionOp::create(builder, isNonZero(state[0]), state);
    };
    auto step = [&](OpBuilder &, Location, ValueRange state) {
      scf::YieldOp::create(builder, body(state[0], state.drop_front()));
    };
    return scf::WhileOp::create(builder, ValueRange(initial).getTypes(), initial, test, step)
        .getResults();
  }

  Value isNonZero(Value bits) {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, bits,
                                 arith::ConstantIntOp::create(builder, 0, 32));
  }
  Dim toThread(Value number) {
    return builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), number),
                        Gpu::warpSize);
  }
  Dim findLowest(Value bits) { return toThread(math::CountTrailingZerosOp::create(builder, bits)); }

  GpuBuilder &builder;
  ScatterOp op;
  ScatterOperands operands;
  Arithmetic math;
  Value result;
  Lanes lanes;
  Dim vectors, strips; ///< In a row.
  // The warp's part, and the thread's place in the warp and in a row.
  Dim table, firstRow, rows, member, column;
};

void scheduleScatter(GpuBuilder &builder, ScatterOp op) { BallotScatter(builder, op).emit(); }

const RegisterGpuSchedule<ScatterOp> scatterSchedule(describeScatter(onGpu<scheduleScatter>));

} // namespace
} // namespace dropforge
