// A tensor seen as batches of matrices that must be transposed on their way through a kernel.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_TRANSPOSEDMATRICES_H
#define DROPFORGE_CODEGEN_SCHEDULES_TRANSPOSEDMATRICES_H

#include "codegen/Builder/KernelBuilder.h"
#include "dropforge/IR/Ops/Layout.h"

namespace dropforge {

/// The axes [begin, end) of a tensor.
struct Axes {
  int64_t begin = 0, end = 0;
};

/// Neighbouring *columns* are neighbours in the kernel's results, and neighbouring *rows* are in
/// what it reads.
struct TransposedMatrices {
  /// The columns are the result's last axes, as far as they are neighbours in the operand too. The
  /// rows are the operand's last axes, in the same way.
  static TransposedMatrices of(TransposeOp op);

  ArrayRef<Dim> getSizes(Axes axes) const {
    return ArrayRef(shape).slice(axes.begin, axes.end - axes.begin);
  }
  Dim getLength(Axes axes) const { return product(getSizes(axes)); }
  /// The shape, with the matrix's axes set to 1.
  Shape getBatches() const;
  Shape getIndex(Shape batch, const Dim &row, const Dim &column) const;
  /// Whether the rows and the columns are different axes, which may be at least this long.
  bool hasSidesOf(int64_t length) const {
    return rows.end != columns.end && !isKnownLess(getLength(rows), length) &&
           !isKnownLess(getLength(columns), length);
  }

  Shape shape;
  Axes rows = {}, columns = {};
};

/// Up to four transposes of the kernel that are alike, whose matrices have sides of at least
/// `shortestSide`, and whose elements keep their positions in the kernel's results.
SmallVector<TransposeOp> findTiledTransposes(KernelBuilder &builder, int64_t shortestSide);

} // namespace dropforge

#endif
