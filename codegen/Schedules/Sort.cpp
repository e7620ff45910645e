// The schedule for `df.sort`. A row of the result is a heap with the entry that sorts last on top.
// It takes in each element that sorts before that one, and is then put in order. So the first k of
// n take n log k steps at worst, and no other memory.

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
    builder.loop(0, count, count, [&](const Dim &slot) { put(slot, slot); });
    Dim parents = builder.let(floorDiv(count, 2));
    builder.loop(0, parents, parents, [&](const Dim &number) {
      Dim slot = parents - 1 - number;
      sink(get(slot), slot, count);
    });
    builder.loop(count, length, length, [&](const Dim &entry) {
      builder.when(precedes(entry, get(0)), [&] { sink(entry, 0, count); });
    });
    builder.loop(1, count, count, [&](const Dim &number) {
      Dim end = count - number, displaced = get(end);
      put(end, get(0));
      sink(displaced, 0, end);
    });
  }

private:
  Dim get(const Dim &slot) {
    Value entry = vector::ExtractOp::create(builder, builder.load(heap, row * count + slot, {}), 0);
    return builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), entry), length);
  }

  void put(const Dim &slot, const Dim &entry) {
    builder.store(builder.emit(entry, Lanes()), heap, row * count + slot, Lanes());
  }

  /// No two entries tie, since the earlier of equal elements goes first.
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

  /// Puts `entry` at `slot`, or as far below as it belongs in the heap that stops before `end`.
  void sink(const Dim &entry, const Dim &slot, const Dim &end) {
    auto choose = [&](Value condition, const Dim &onTrue, const Dim &onFalse) {
      Value chosen = builder.emit(onTrue), other = builder.emit(onFalse);
      return builder.createOrFold<arith::SelectOp>(condition, chosen, other);
    };
    // Each step fills the hole, and gives the next one, or `end`.
    builder.advance(slot, end, [&](const Dim &hole) {
      auto stay = [&] {
        put(hole, entry);
        return Values{builder.emit(end)};
      };
      auto descend = [&] {
        Dim left = 2 * hole + 1, right = min(left + 1, end - 1);
        Dim child = builder.bind(choose(precedes(get(left), get(right)), right, left), count);
        Dim later = get(child);
        auto raise = [&] {
          put(hole, later);
          return Values{builder.emit(child)};
        };
        return builder.branch(precedes(entry, later), raise, stay);
      };
      return builder.branch(builder.isLess(2 * hole + 1, end), descend, stay)[0];
    });
  }

  KernelBuilder &builder;
  SortOp op;
  Dim row, length, count;
  Value heap;
};

} // namespace

static void scheduleSort(KernelBuilder &builder, SortOp op) {
  constexpr int64_t stepsPerElement = 16;
  Shape shape = getShape(op.getInput());
  Dim length = shape.pop_back_val();
  // A heap of no entries has no top.
  builder.distribute(
      product(shape) * min(getShape(op).back(), 1),
      floorDiv(builder.elementsPerTask / stepsPerElement, max(length, 1)),
      [&](const Dim &row) { builder.once([&] { RowSorter(builder, op, row).emit(); }); });
}

static const RegisterSchedule<SortOp> sortSchedule({.emit = scheduleSort,
                                                    .epilogue = Epilogue::None});

} // namespace dropforge
