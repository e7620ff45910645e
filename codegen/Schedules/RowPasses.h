// Building blocks for ops that make several passes over each row, such as softmax and LayerNorm. A
// row is the last axis. A task finishes one row before it starts the next, so only the first pass
// reads memory, and the others hit the cache.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H
#define DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H

#include "codegen/Schedules/Schedule.h"

namespace dropforge {

/// The body of a pass: emits one vector of values, at a position along the row.
using RowFunction = function_ref<Value(const Dim &position, const Lanes &lanes)>;

/// How many lanes a reduction along the last axis of `tensor` should use.
int64_t chooseRowWidth(KernelBuilder &builder, Value tensor);

/// Widens `vector` to `width` lanes, with the identity of `kind` in those past the end of the row.
Value padLanes(KernelBuilder &builder, Arithmetic math, BinaryKind kind, Value vector,
               const Lanes &lanes, int64_t width);

/// Combines the vectors that `element` gives for positions [0, size) into `accumulator`, lane by
/// lane, and returns it. The caller reduces its lanes.
Value accumulateRow(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                    Value accumulator, RowFunction element);

/// The passes over one row of an op whose operands and result have one shape.
///
/// A row may be too long for the stack. So values that a later pass needs are *saved* in the row's
/// place in the kernel's first result, until the last pass overwrites them.
class RowPasses {
public:
  /// `number` counts the rows of `op` in row-major order.
  RowPasses(KernelBuilder &builder, Operation *op, const Dim &number);

  /// Emits the op's first operand, for the first pass that needs it. If a prologue computes that
  /// operand, it is saved, so that the prologue runs only once.
  Value computeFirstOperand(const Dim &position, const Lanes &lanes);
  /// Reads the first operand in a later pass. It is lost once the schedule saves something else.
  Value readFirstOperand(const Dim &position, const Lanes &lanes) {
    return load(firstOperand ? firstOperand : saved, position, lanes);
  }
  /// Reads the second operand, which is in memory.
  Value readSecondOperand(const Dim &position, const Lanes &lanes) {
    return ElementEmitter(builder, lanes).emit(op->getOperand(1), getIndex(position));
  }
  /// Stores `vector` for `readSaved`, and returns it.
  Value save(Value vector, const Dim &position, const Lanes &lanes);
  Value readSaved(const Dim &position, const Lanes &lanes) { return load(saved, position, lanes); }

  /// A pass that reduces what `element` gives, to a vector of one.
  Value reduce(BinaryKind kind, RowFunction element);
  /// A pass that averages what `element` gives, to a vector of one.
  Value average(RowFunction element);

  /// What normalises a row. Each is a vector of one.
  struct Moments {
    Value mean;  ///< Null for an RMSNorm, which does not centre the row.
    Value scale; ///< `1 / sqrt(variance + epsilon)`
    /// A long row's mean is computed in `f64`. This is what rounding it to `mean` has lost, times
    /// `scale`. It is null for a short row.
    Value meanError;
  };
  /// Two passes, for the mean and the variance. The first calls `first` for the elements, and the
  /// second calls `again`. With `isRms` there is no mean, and so only one pass.
  Moments computeMoments(RowFunction first, RowFunction again, double epsilon, bool isRms);
  /// `(vector - mean) * scale`
  Value normalize(Value vector, const Moments &moments);

  /// Applies `kind` to `vector` and to `scalar`, which is a vector of one.
  Value apply(BinaryKind kind, Value vector, Value scalar) {
    return math.binary(kind, vector, builder.broadcast(scalar, getLaneCount(vector)));
  }
  /// The last pass: runs the epilogue on the op's result, which `element` gives.
  void storeResults(RowFunction element);

  KernelBuilder &builder;
  Arithmetic math;

private:
  /// The row's sum, in `getSumType()`.
  Value computeWideSum(RowFunction element);
  /// The row's mean, in `getSumType()`.
  Value computeWideMean(RowFunction element);
  /// Reduces `size` elements from `first` on, in the op's own type.
  Value reduceRange(BinaryKind kind, const Dim &first, const Dim &size, RowFunction element);
  /// How many elements of a long row are added up in the op's own type.
  int64_t getBlockLength() const;
  bool isShort() const { return isKnownLessOrEqual(shape.back(), 2 * getBlockLength()); }
  Type getSumType() const { return isShort() ? math.getRegisterType() : builder.getF64Type(); }
  /// Casts from `getSumType()` to the register type.
  Value narrow(Value sum) {
    return Arithmetic(builder, getSumType()).cast(sum, math.getRegisterType());
  }

  Shape getIndex(const Dim &position) const;
  Value load(Value buffer, const Dim &position, const Lanes &lanes) {
    return math.fromStorage(builder.load(buffer, start + position, lanes));
  }

  Operation *op;
  Shape shape;
  Shape outer; ///< The row's index, without the last axis.
  Dim start;   ///< The row's offset in a buffer.
  int64_t width;
  Value saved;        ///< The buffer of the kernel's first result.
  Value firstOperand; ///< Its buffer, or null if a prologue computes it.
};

/// Splits the rows of `op` into tasks, and calls `body` in the loop over the current task's.
void forEachRow(KernelBuilder &builder, Operation *op, function_ref<void(RowPasses &)> body);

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
