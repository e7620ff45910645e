// The GPU's schedule for `df.top_indices`: a radix select, with a block for each row.
//
// It finds the key of the k-th element one byte at a time, from the top. For each byte it makes a
// histogram of the keys that agree with the bytes so far. A last pass lists the elements below that
// key, and the first of those that equal it. The atomics only count, so their order does not
// matter.

#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Schedule.h"
#include "codegen/Schedules/SortKey.h"
#include "dropforge/IR/Ops/Stages.h"

namespace dropforge {
namespace {

/// A block has one thread for each value of a byte.
constexpr int64_t digits = 256;

class RadixSelect {
public:
  RadixSelect(GpuBuilder &builder, TopIndicesOp op, const Team &team)
      : builder(builder), op(op), team(team), length(getShape(op.getInput()).back()),
        count(getShape(op).back()), i32(builder.getI32Type()), counts(builder, i32),
        histogram(builder.allocateShared(i32, digits)), chosen(builder.allocateShared(i32, 2)) {}

  void emit() {
    int64_t bytes = std::max<int64_t>(getElementBytes(op.getInput().getType()), 4);
    Values start = {Arithmetic(builder, builder.getIntegerType(8 * bytes)).splat(0, 1),
                    counts.fromIndices(builder.emit(count, Lanes()))};
    Values found =
        builder.loopCarrying(0, bytes, bytes, start, [&](const Dim &byte, ValueRange state) {
          return findDigit(8 * (bytes - 1 - byte), {builder, state[0]}, state[1]);
        });
    listElements(found[0], found[1]);
  }

private:
  Bits readKey(const Dim &position, const Lanes &lanes) {
    return emitSortKey(builder, op.getInput(), team.item * length + position, lanes,
                       op.getDescending());
  }
  Value toScalar(Value single) { return vector::ExtractOp::create(builder, single, 0); }
  Dim toIndex(Value single, const Dim &extent) {
    return builder.bind(
        arith::IndexCastOp::create(builder, builder.getIndexType(), toScalar(single)), extent);
  }

  /// The element that is sought is number `rank`, from 1, of those whose keys have `prefix` above
  /// the byte at `shift`. Returns the same two for one more byte.
  Values findDigit(const Dim &shift, Bits prefix, Value rank) {
    Arithmetic keys(builder, getElementType(prefix));
    builder.store(counts.splat(0, 1), histogram, team.member, Lanes());
    builder.synchronize();
    Lanes lanes = builder.makeLanes(builder.chooseWidth(length));
    Value amount = keys.fromIndices(builder.emit(shift, lanes));
    auto fetch = [&](const Dim &vector) {
      Bits shifted = readKey(vector * lanes.count + lanes.lane, lanes) >> amount;
      return Values{shifted ^ builder.broadcast(prefix << 8, lanes.count)};
    };
    auto countDigits = [&](const Dim &, ValueRange fetched, ValueRange) {
      for (int64_t lane : llvm::seq(lanes.count)) {
        Value digit = vector::ShuffleOp::create(builder, fetched[0], fetched[0], {lane});
        Value hasPrefix =
            arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, digit, keys.splat(digits, 1));
        builder.when(toScalar(hasPrefix), [&] {
          memref::AtomicRMWOp::create(builder, arith::AtomicRMWKind::addi,
                                      toScalar(counts.splat(1, 1)), histogram,
                                      builder.emit(toIndex(digit, digits)));
        });
      }
      return Values();
    };
    builder.loopBatches(team.share(floorDiv(length, lanes.count)), 4, {}, fetch, countDigits);
    builder.synchronize();

    Value own = builder.load(histogram, team.member, Lanes());
    Value rankInDigit = counts.sub(rank, team.scan(counts, own).first);
    Value holdsIt = arith::AndIOp::create(
        builder, counts.compare(Predicate::Lt, counts.splat(0, 1), rankInDigit),
        counts.compare(Predicate::Le, rankInDigit, own));
    builder.when(toScalar(holdsIt), [&] {
      builder.store(counts.fromIndices(builder.emit(team.member, Lanes())), chosen, 0, Lanes());
      builder.store(rankInDigit, chosen, 1, Lanes());
    });
    builder.synchronize();
    Value digit = counts.cast(builder.load(chosen, 0, Lanes()), getElementType(prefix));
    return {(prefix << 8) | digit, builder.load(chosen, 1, Lanes())};
  }

  /// Lists the elements whose keys are below `threshold`, and the first `ties` that equal it.
  void listElements(Value threshold, Value ties) {
    auto getPosition = [&](const Dim &tile) { return tile * digits + team.member; };
    auto fetch = [&](const Dim &tile) {
      return Values{
          readKey(builder.bind(builder.emit(min(getPosition(tile), length - 1)), length), Lanes())};
    };
    // One scan counts both kinds in a tile, in the two halves of a word.
    auto listTile = [&](const Dim &tile, ValueRange key, ValueRange earlier) {
      Value exists = builder.isLess(getPosition(tile), length);
      auto test = [&](arith::CmpIPredicate predicate) {
        Bits holds(builder, arith::CmpIOp::create(builder, predicate, key[0], threshold));
        return Bits(builder,
                    counts.select(exists, holds.to<arith::ExtUIOp>(i32), counts.splat(0, 1)));
      };
      Bits isBelow = test(arith::CmpIPredicate::ult), isTie = test(arith::CmpIPredicate::eq);
      auto [before, total] = team.scan(counts, isBelow | (isTie << 16));
      auto addToEarlier = [&](Bits halves) {
        return Values{(halves & 0xffff) + earlier[0], (halves >> 16) + earlier[1]};
      };
      auto getSlot = [&](Bits halves) {
        Values both = addToEarlier(halves);
        return toIndex(counts.add(both[0], counts.binary(BinaryKind::Min, both[1], ties)),
                       count + 2);
      };
      Dim slot = getSlot({builder, before}), next = getSlot((isBelow | (isTie << 16)) + before);
      builder.when(builder.isLess(slot, next), [&] {
        builder.store(builder.emit(getPosition(tile), Lanes()), builder.getResults()[0].second,
                      team.item * count + slot, Lanes());
      });
      return addToEarlier({builder, total});
    };
    Value zero = counts.splat(0, 1);
    builder.loopBatches({0, 1, ceilDiv(length, digits)}, 4, {zero, zero}, fetch, listTile);
  }

  GpuBuilder &builder;
  TopIndicesOp op;
  const Team &team;
  Dim length, count; ///< n and k
  Type i32;
  Arithmetic counts;
  Value histogram;
  Value chosen; ///< The digit that holds the element, and the element's rank in it.
};

void scheduleTopIndices(GpuBuilder &builder, TopIndicesOp op) {
  Shape shape = getShape(op);
  // With k = 0 there is no element to find, so there must be no blocks.
  Dim hasElements = min(shape.pop_back_val(), 1), rows = product(shape) * hasElements;
  Dim block = builder.distributeBlocks(rows, digits)[0];
  RadixSelect(builder, op, Team(builder, Team::Row, digits, block, rows)).emit();
}

const RegisterSchedule<TopIndicesOp> topIndicesSchedule({.emit = onGpu<scheduleTopIndices>,
                                                         .verify = verifyOnGpu,
                                                         .firstOperand = Prologue::Any,
                                                         .epilogue = Epilogue::None});

} // namespace
} // namespace dropforge
