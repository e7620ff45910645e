// The CPU's schedule for `df.sort`, which gives the indices of the first k elements of each row in
// sorted order. TopK, Unique and NonMaxSuppression use it.
//
// It is a partial heapsort, in the result's own row, so it takes O(n log k) steps and no other
// memory. The heap's *entries* are indices into the input row, and its root is the entry that sorts
// last.

#include "dropforge/IR/Ops/Sort.h"
#include "codegen/Schedules/Schedule.h"

namespace dropforge {
namespace {

class RowSorter {
public:
  RowSorter(KernelBuilder &builder, SortOp op, Dim row)
      : builder(builder), op(op), row(std::move(row)), length(getShape(op.getInput()).back()),
        count(builder.let(getShape(op).back())), heap(builder.getResults()[0].second) {}

  void emit() {
    // Make a heap of the first k elements.
    builder.loop(0, count, count, [&](const Dim &slot) { setEntry(slot, slot); });
    Dim parents = builder.let(floorDiv(count, 2));
    builder.loop(0, parents, parents, [&](const Dim &number) {
      Dim slot = parents - 1 - number;
      siftDown(getEntry(slot), slot, count);
    });
    // Each later element that sorts before the root replaces it.
    builder.loop(count, length, length, [&](const Dim &entry) {
      builder.when(precedes(entry, getEntry(0)), [&] { siftDown(entry, 0, count); });
    });
    // Sort the heap, by moving its root to the end of the part that is left.
    builder.loop(1, count, count, [&](const Dim &number) {
      Dim end = count - number, displaced = getEntry(end);
      setEntry(end, getEntry(0));
      siftDown(displaced, 0, end);
    });
  }

private:
  Dim getEntry(const Dim &slot) {
    Value entry = vector::ExtractOp::create(builder, builder.load(heap, row * count + slot, {}), 0);
    return builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), entry), length);
  }

  void setEntry(const Dim &slot, const Dim &entry) {
    builder.store(builder.emit(entry, Lanes()), heap, row * count + slot, Lanes());
  }

  /// Whether entry `first` sorts before `second`. NaN is the largest value. Equal values go by
  /// their indices, which makes the sort stable.
  Value precedes(const Dim &first, const Dim &second) {
    Arithmetic math(builder, getElementType(op.getInput())), logic(builder, builder.getI1Type());
    auto read = [&](const Dim &entry) {
      Value buffer = builder.getBuffer(op.getInput());
      return math.fromStorage(builder.load(buffer, row * length + entry, Lanes()));
    };
    auto isLess = [&](Value x, Value y) -> Value {
      Value onlyYIsNaN = logic.binary(BinaryKind::And, math.compare(Predicate::Eq, x, x),
                                      math.compare(Predicate::Ne, y, y));
      return vector::ExtractOp::create(
          builder, logic.binary(BinaryKind::Or, math.compare(Predicate::Lt, x, y), onlyYIsNaN), 0);
    };
    Value x = read(first), y = read(second);
    if (op.getDescending())
      std::swap(x, y);
    Value isBefore = isLess(x, y), differs = arith::OrIOp::create(builder, isBefore, isLess(y, x));
    return logic.select(differs, isBefore, builder.isLess(first, second));
  }

  /// Puts `entry` into the heap [0, end), at `slot` or as far below it as the entry belongs.
  void siftDown(const Dim &entry, const Dim &slot, const Dim &end) {
    auto select = [&](Value condition, const Dim &onTrue, const Dim &onFalse) {
      Value chosen = builder.emit(onTrue), other = builder.emit(onFalse);
      return builder.createOrFold<arith::SelectOp>(condition, chosen, other);
    };
    // Each iteration fills the hole with the entry or with a child. It returns the next hole, or
    // `end` once the entry is placed.
    builder.loopWhileBelow(slot, end, [&](const Dim &hole) {
      auto stay = [&] {
        setEntry(hole, entry);
        return Values{builder.emit(end)};
      };
      auto descend = [&] {
        Dim left = 2 * hole + 1, right = min(left + 1, end - 1);
        Dim child =
            builder.bind(select(precedes(getEntry(left), getEntry(right)), right, left), count);
        Dim childEntry = getEntry(child);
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
};

} // namespace

static void scheduleSort(KernelBuilder &builder, SortOp op) {
  constexpr int64_t stepsPerElement = 16;
  Shape shape = getShape(op.getInput());
  Dim length = shape.pop_back_val();
  // With k = 0 there is no root to compare with, so there must be no tasks.
  builder.distribute(product(shape) * min(getShape(op).back(), 1),
                     floorDiv(Target::elementsPerTask / stepsPerElement, max(length, 1)),
                     [&](const Dim &row) { RowSorter(builder, op, row).emit(); });
}

static const RegisterSchedule<SortOp> sortSchedule({.emit = scheduleSort,
                                                    .epilogue = Epilogue::None});

} // namespace dropforge
