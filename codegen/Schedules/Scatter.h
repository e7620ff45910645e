// What both devices' schedules for `df.scatter` share. The op is also the gradient of a gather.
//
// The result is seen as `[tables, rows, rowLength]`, where the rows are the axes that the indices
// address. Each table is split into *parts* of consecutive rows, and each part has one owner. That
// copies the base's rows, and then goes through all indices in order and applies the updates that
// fall in its part. So no atomics are needed, and repeated indices give the same result in every
// run. The price is that every owner reads every index.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SCATTER_H
#define DROPFORGE_CODEGEN_SCHEDULES_SCATTER_H

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Scatter.h"

namespace dropforge {

class ScatterOperands {
public:
  ScatterOperands(KernelBuilder &builder, ScatterOp op);

  /// Reads the base at a row-major `offset`, in its storage type.
  Value readBase(const Dim &offset, const Lanes &lanes);
  /// The row that `lookup` addresses, and an `i1` for whether all its indices are in range. A
  /// negative index counts from the end of its axis.
  std::pair<Dim, Value> readRow(const Dim &lookup);
  /// Reads the update of `lookup` for `table`, at a `position` along the row.
  Value readUpdate(const Dim &table, const Dim &lookup, const Dim &position, const Lanes &lanes);
  /// The offset of a row's first element.
  Dim getOffset(const Dim &table, const Dim &row) const { return (table * rows + row) * rowLength; }

private:
  KernelBuilder &builder;
  ScatterOp op;
  Shape shape;
  ArrayRef<Dim> outer, indexed, inner; ///< The axes of the tables, of the rows, and within a row.
  Shape indices;                       ///< The shape of each tensor of indices.

public:
  const Dim tables, rows, rowLength, lookups;
};

/// Describes a schedule for a scatter. An element may be updated many times, so no epilogue can
/// follow.
constexpr Schedule<ScatterOp> describeScatter(void (*emit)(KernelBuilder &, ScatterOp)) noexcept {
  return {.emit = emit,
          .firstOperand = Prologue::Broadcasts,
          .otherOperands = Prologue::Broadcasts,
          .epilogue = Epilogue::None};
}

} // namespace dropforge

#endif
