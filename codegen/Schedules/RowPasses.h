// Building blocks for ops that make several passes over each row, such as softmax and LayerNorm. A
// row is the last axis. A schedule states the passes, and each device decides who makes them and
// where the row stays in between: in a CPU's cache, or in a GPU's registers.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H
#define DROPFORGE_CODEGEN_SCHEDULES_ROWPASSES_H

#include "codegen/Schedules/Schedule.h"

namespace dropforge {

/// The body of a pass: emits one vector of values, at a position along the row.
using RowFunction = function_ref<Value(const Dim &position, const Lanes &lanes)>;

/// The passes over one row of an op whose operands and result have one shape.
class RowPasses {
public:
  /// `number` counts the rows of `op` in row-major order.
  RowPasses(KernelBuilder &builder, Operation *op, const Dim &number);
  virtual ~RowPasses() = default;

  /// Emits the op's first operand, for the first pass that needs it.
  virtual Value computeFirstOperand(const Dim &position, const Lanes &lanes) = 0;
  /// Reads the first operand in a later pass. It is lost once the schedule saves something.
  virtual Value readFirstOperand(const Dim &position, const Lanes &lanes) = 0;
  virtual Value readSecondOperand(const Dim &position, const Lanes &lanes) = 0;
  /// Keeps `vector` for `readSaved` if there is room, and returns it.
  virtual Value save(Value vector, const Dim &position, const Lanes &lanes) = 0;
  /// Reads what was saved. If there was no room, it calls `recompute`.
  virtual Value readSaved(const Dim &position, const Lanes &lanes, RowFunction recompute) = 0;

  /// A pass that reduces what `element` gives, to a vector of one.
  virtual Value reduce(BinaryKind kind, RowFunction element) = 0;
  /// A pass that averages what `element` gives, to a vector of one.
  Value average(RowFunction element) { return computeMean(element).rounded; }
  /// The last pass: runs the epilogue on the op's result, which `element` gives.
  virtual void storeResults(RowFunction element) = 0;

  /// What normalises a row. Each is a vector of one.
  struct Moments {
    Value mean;      ///< Null for an RMSNorm, which does not centre the row.
    Value scale;     ///< `1 / sqrt(variance + epsilon)`
    Value meanError; ///< The mean's `error` times `scale`, or null.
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

  Arithmetic math;

protected:
  struct Mean {
    Value rounded;
    /// What `rounded` lacks, if the mean was computed in a wider type. Otherwise it is null.
    Value error = nullptr;
  };
  virtual Mean computeMean(RowFunction element) = 0;

  Shape getIndex(const Dim &position) const;
  Value emitOperand(unsigned operand, const Dim &position, const Lanes &lanes) {
    return ElementEmitter(builder, lanes).emit(op->getOperand(operand), getIndex(position));
  }

  KernelBuilder &builder;
  Operation *op;
  Shape shape;
  Dim start; ///< The row's offset in a buffer.

private:
  Shape outer; ///< The row's index, without the last axis.
};

/// Registers `emit`, which calls `KernelBuilder::forEachRow`, for both devices. A CPU keeps the
/// first operand in the result's row between the passes, so it fuses less than a GPU.
template <typename Op>
class RegisterRowSchedule : RegisterSchedule<Op>, RegisterGpuSchedule<Op> {
public:
  explicit RegisterRowSchedule(void (*emit)(KernelBuilder &, Op)) noexcept
      : RegisterSchedule<Op>({.emit = emit,
                              .firstOperand = Prologue::Any,
                              .otherOperands = Prologue::Broadcasts,
                              .epilogue = Epilogue::SameType,
                              .overwrites = Overwrites::Nothing}),
        RegisterGpuSchedule<Op>({.emit = emit,
                                 .firstOperand = Prologue::Any,
                                 .otherOperands = Prologue::Any,
                                 .overwrites = Overwrites::Nothing}) {}
};

} // namespace dropforge

#endif
