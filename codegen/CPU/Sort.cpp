// The CPU's schedule for `df.sort`, which gives the indices of the first k elements of each row in
// sorted order. TopK, Unique and NonMaxSuppression use it.
//
// It works in the result's own row, and needs no other memory. A heap selects the first k
// *entries*, in O(n log k) steps, and a quicksort orders them. An entry is an index into the input
// row. If the element's key fits above that index in one word, comparing two entries reads nothing
// else.

#include "dropforge/IR/Ops/Sort.h"
#include "codegen/Schedules/Schedule.h"
#include "codegen/Schedules/SortKey.h"

namespace dropforge {
namespace {

constexpr int64_t indexBits = 32;

class RowSorter {
public:
  RowSorter(KernelBuilder &builder, SortOp op, Dim row, bool holdsKeys)
      : builder(builder), op(op), row(std::move(row)), length(getShape(op.getInput()).back()),
        count(builder.let(getShape(op).back())), heap(builder.getResults()[0].second),
        words(builder, builder.getIntegerType(64, false)), holdsKeys(holdsKeys) {}

  void emit() {
    builder.loop(0, count, count, [&](const Dim &slot) { setEntry(slot, makeEntry(slot)); });
    builder.when(builder.isLess(count, length), [&] {
      // The heap's root is the entry that sorts last.
      Dim parents = builder.let(floorDiv(count, 2));
      builder.loop(0, parents, parents, [&](const Dim &number) {
        Dim slot = parents - 1 - number;
        siftDown(getEntry(slot), slot, count);
      });
      takeInLaterElements();
    });
    quicksort();
    if (holdsKeys)
      builder.loop(0, count, count, [&](const Dim &slot) {
        setEntry(slot, Bits(builder, getEntry(slot)) & llvm::maxUIntN(indexBits));
      });
  }

private:
  /// Sorts the leftmost unsorted range until none is left. A stack holds the ends of that range and
  /// of those after it. If it is full, its top is replaced, which only joins two ranges again.
  void quicksort() {
    constexpr int64_t mostEnds = 128;
    Value ends = builder.allocateStack(builder.getI64Type(), mostEnds),
          top = builder.allocateStack(builder.getI64Type(), 1);
    auto write = [&](Value buffer, const Dim &slot, const Dim &value) {
      builder.store(builder.emit(value, Lanes()), buffer, slot, Lanes());
    };
    write(top, 0, 0);
    write(ends, 0, count);
    builder.loopWhileBelow(0, count, [&](const Dim &begin) {
      Dim depth = toIndex(builder.load(top, 0, Lanes()), mostEnds);
      Dim end = toIndex(builder.load(ends, depth, Lanes()), count + 1);
      auto descend = [&] {
        Dim deeper = min(depth + 1, mostEnds - 1);
        write(top, 0, deeper);
        write(ends, deeper, partition(begin, end));
        return Values{builder.emit(begin)};
      };
      auto skipPivot = [&] {
        write(top, 0, depth - 1);
        return Values{builder.emit(end + 1)};
      };
      return builder.branch(builder.isLess(begin + 1, end), descend, skipPivot)[0];
    });
  }

  /// Lomuto's partition of [begin, end), with no branch on the data. Returns the pivot's place. The
  /// pivot is drawn by a hash, so that sorted rows take no longer than others.
  Dim partition(const Dim &begin, const Dim &end) {
    constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
    Bits hash = Bits(builder, builder.emit(begin * 61 + end, Lanes())) * goldenRatio;
    Dim drawn =
        begin +
        toIndex((hash >> 24).apply<arith::RemUIOp>(builder.emit(end - begin, Lanes())), count);
    Value pivot = getEntry(drawn);
    setEntry(drawn, getEntry(end - 1));
    auto step = [&](const Dim &slot, ValueRange carried) {
      Dim boundary = builder.bind(carried[0], count);
      Value entry = getEntry(slot);
      setEntry(slot, getEntry(boundary));
      setEntry(boundary, entry);
      return Values{builder.emit(boundary + countIf(precedes(entry, pivot)))};
    };
    Dim place = builder.bind(
        builder.loopCarrying(begin, end - 1, count, builder.emit(begin), step)[0], count);
    setEntry(end - 1, getEntry(place));
    setEntry(place, pivot);
    return place;
  }

  /// Each element that sorts before the root replaces it. Few do, so a whole vector of keys is
  /// tested first.
  void takeInLaterElements() {
    int64_t width = builder.target.getWidth(getElementType(op.getInput()), 2);
    Dim rest = builder.let(length - count), vectors = ceilDiv(rest, width);
    builder.loop(0, vectors, vectors, [&](const Dim &number) {
      Dim first = builder.let(count + number * width);
      auto hasCandidates = [&] {
        Lanes lanes = builder.makeLanes(width);
        Value keys = readKeys(first + lanes.lane, lanes);
        Value limit = builder.broadcast(getKey(getEntry(0)), width);
        return Values{builder.isAnyLane(words.compare(Predicate::Lt, keys, limit))};
      };
      Value isWorthReading =
          builder.branch(builder.isLess(first + width - 1, length), hasCandidates,
                         [&] { return Values{builder.emitBool(true)}; })[0];
      builder.when(isWorthReading, [&] {
        builder.loop(first, min(first + width, length), length, [&](const Dim &index) {
          Value entry = makeEntry(index);
          builder.when(precedes(entry, getEntry(0)), [&] { siftDown(entry, 0, count); });
        });
      });
    });
  }

  Bits readKeys(const Dim &index, const Lanes &lanes) {
    return emitSortKey(builder, op.getInput(), row * length + index, lanes, op.getDescending());
  }

  Value makeEntry(const Dim &index) {
    Value entry = builder.emit(index, Lanes());
    if (!holdsKeys)
      return entry;
    return (readKeys(index, Lanes()).to<arith::ExtUIOp>(builder.getI64Type()) << indexBits) | entry;
  }

  Value getKey(Value entry) {
    if (holdsKeys)
      return (Bits(builder, entry) >> indexBits).to<arith::TruncIOp>(builder.getI32Type());
    return readKeys(toIndex(entry, length), Lanes());
  }

  Value toScalar(Value single) { return vector::ExtractOp::create(builder, single, 0); }
  Dim toIndex(Value single, const Dim &extent) {
    return builder.bind(
        arith::IndexCastOp::create(builder, builder.getIndexType(), toScalar(single)), extent);
  }
  /// 1 or 0. Adding this replaces a branch that could not be predicted.
  Dim countIf(Value condition) {
    return builder.bind(arith::IndexCastUIOp::create(builder, builder.getIndexType(), condition),
                        2);
  }
  Value getEntry(const Dim &slot) { return builder.load(heap, row * count + slot, Lanes()); }
  void setEntry(const Dim &slot, Value entry) {
    builder.store(entry, heap, row * count + slot, Lanes());
  }

  /// Whether entry `first` sorts before `second`. Equal keys go by their indices, which makes the
  /// sort stable.
  Value precedes(Value first, Value second) {
    Value isLess = words.compare(Predicate::Lt, first, second);
    if (holdsKeys)
      return toScalar(isLess);
    Value x = getKey(first), y = getKey(second), areEqual = words.compare(Predicate::Eq, x, y);
    return toScalar(words.select(areEqual, isLess, words.compare(Predicate::Lt, x, y)));
  }

  /// Puts `entry` into the heap [0, end), at `slot` or as far below it as the entry belongs.
  void siftDown(Value entry, const Dim &slot, const Dim &end) {
    // Each iteration fills the hole with the entry or with a child. It returns the next hole, or
    // `end` once the entry is placed.
    builder.loopWhileBelow(slot, end, [&](const Dim &hole) {
      auto stay = [&] {
        setEntry(hole, entry);
        return Values{builder.emit(end)};
      };
      auto descend = [&] {
        Dim left = 2 * hole + 1;
        Value leftEntry = getEntry(left), rightEntry = getEntry(min(left + 1, end - 1));
        Dim child = left + countIf(precedes(leftEntry, rightEntry));
        Value childEntry = getEntry(child);
        auto moveChildUp = [&] {
          setEntry(hole, childEntry);
          return Values{builder.emit(child)};
        };
        return builder.branch(precedes(entry, childEntry), moveChildUp, stay);
      };
      return builder.branch(builder.isLess(2 * hole + 1, end), descend, stay)[0];
    });
  }

  KernelBuilder &builder;
  SortOp op;
  Dim row;
  Dim length, count; ///< n and k
  Value heap;
  Arithmetic words; ///< Compares keys and entries, which are unsigned.
  bool holdsKeys;
};

} // namespace

static void scheduleSort(KernelBuilder &builder, SortOp op) {
  constexpr int64_t stepsPerElement = 16;
  Shape shape = getShape(op.getInput());
  Dim length = shape.pop_back_val();
  // With k = 0 there is no root to compare with, so there must be no tasks.
  builder.distribute(product(shape) * min(getShape(op).back(), 1),
                     floorDiv(Target::elementsPerTask / stepsPerElement, max(length, 1)),
                     [&](const Dim &row) {
                       builder.when(
                           getElementBytes(op.getInput().getType()) <= 4
                               ? builder.isLess(length, int64_t(1) << indexBits)
                               : builder.emitBool(false),
                           [&] { RowSorter(builder, op, row, /*holdsKeys=*/true).emit(); },
                           [&] { RowSorter(builder, op, row, /*holdsKeys=*/false).emit(); });
                     });
}

static const RegisterSchedule<SortOp> sortSchedule({.emit = scheduleSort,
                                                    .epilogue = Epilogue::None});

} // namespace dropforge
