// Passes over one row, while it is in cache.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H
#define DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H

#include "codegen/Schedules/Schedule.h"

namespace dropforge {

using RowFunction = function_ref<Value(const Dim &position, const Lanes &lanes)>;

/// How many lanes to reduce the last axis of `tensor` with.
int64_t chooseRowWidth(KernelBuilder &builder, Value tensor);

/// Combines the vectors that `element` gives along a row into `total`, lane by lane.
Value accumulate(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                 Value total, RowFunction element);

/// One row of a row op. Between passes its values wait in the result's row.
class Row {
public:
  Row(KernelBuilder &builder, Operation *op, const Dim &number);

  /// Computes the first operand, and keeps it for `read` unless it is in memory already.
  Value readFirst(const Dim &position, const Lanes &lanes);
  Value read(const Dim &position, const Lanes &lanes) {
    return load(source ? source : scratch, position, lanes);
  }
  /// The second operand, which is in memory.
  Value readSecond(const Dim &position, const Lanes &lanes) {
    return ElementEmitter(builder, lanes).emit(op->getOperand(1), getIndex(position));
  }
  Value keep(Value vector, const Dim &position, const Lanes &lanes);
  Value readKept(const Dim &position, const Lanes &lanes) { return load(scratch, position, lanes); }

  /// These give vectors of one.
  Value reduce(BinaryKind kind, RowFunction element);
  Value average(RowFunction element);

  struct Moments {
    Value mean;
    Value scale; ///< `1 / sqrt(variance + epsilon)`
    /// What the rounding of a long row's mean would add to each result. Null for a short row.
    Value error;
  };
  /// The moments of what `first` gives, and then `again` gives.
  Moments findMoments(RowFunction first, RowFunction again, double epsilon);
  Value normalize(Value vector, const Moments &moments);

  /// Applies `kind` to a vector and to one number for the whole row.
  Value apply(BinaryKind kind, Value vector, Value single) {
    return math.binary(kind, vector, builder.spread(single, getLaneCount(vector)));
  }
  void finish(RowFunction element);

  KernelBuilder &builder;
  Arithmetic math;

private:
  /// These give an `f64` for a row that may be long.
  Value sumWidely(RowFunction element);
  Value averageWidely(RowFunction element);
  Value reducePart(BinaryKind kind, const Dim &first, const Dim &size, RowFunction element);
  int64_t getBlockLength() const;
  bool isShort() const { return isKnownLessOrEqual(shape.back(), 2 * getBlockLength()); }
  Type getSumType() const { return isShort() ? math.getRegisterType() : builder.getF64Type(); }
  Value narrow(Value sum) {
    return Arithmetic(builder, getSumType()).cast(sum, math.getRegisterType());
  }

  Shape getIndex(const Dim &position) const;
  Value load(Value buffer, const Dim &position, const Lanes &lanes) {
    return math.fromStorage(builder.load(buffer, start + position, lanes));
  }

  Operation *op;
  Shape shape, outer;
  Dim start;
  int64_t width;
  Value scratch, source;
};

void forEachRow(KernelBuilder &builder, Operation *op, function_ref<void(Row &)> body);

/// Describes a schedule that makes several passes over each row. It keeps its first operand in the
/// result's row between the passes, so it writes there before it has read its other inputs.
template <typename Op>
constexpr Schedule<Op> describeRowSchedule(void (*emit)(KernelBuilder &, Op)) noexcept {
  return {.emit = emit,
          .firstOperand = Prologue::Any,
          .otherOperands = Prologue::Broadcasts,
          .epilogue = Epilogue::SameType,
          .overwrites = Overwrites::Nothing};
}

} // namespace dropforge

#endif
