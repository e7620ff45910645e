#include "codegen/Schedules/TransposedMatrices.h"

#include "dropforge/IR/Ops/Elementwise.h"

namespace dropforge {

TransposedMatrices TransposedMatrices::of(TransposeOp op) {
  Shape shape = getShape(op);
  ArrayRef<int64_t> from = op.getPermutation();
  // An axis of size 1 may go anywhere without moving an element.
  auto axes = llvm::filter_to_vector(llvm::seq(getRank(op)),
                                     [&](int64_t axis) { return shape[axis] != 1; });
  auto rankInOperand = [&](int64_t axis) {
    return llvm::count_if(axes, [&](int64_t other) { return from[other] < from[axis]; });
  };
  auto extendFrom = [&](int64_t *last) {
    int64_t *first = last;
    while (first != axes.begin() && rankInOperand(first[-1]) + 1 == rankInOperand(*first))
      --first;
    return Axes{*first, *last + 1};
  };
  if (axes.empty())
    return {shape};
  int64_t *innermost =
      llvm::max_element(axes, [&](int64_t x, int64_t y) { return from[x] < from[y]; });
  return {shape, extendFrom(innermost), extendFrom(&axes.back())};
}

Shape TransposedMatrices::getBatches() const {
  Shape batches = shape;
  for (Axes axes : {rows, columns})
    std::fill(batches.begin() + axes.begin, batches.begin() + axes.end, 1);
  return batches;
}

Shape TransposedMatrices::getIndex(Shape batch, const Dim &row, const Dim &column) const {
  llvm::copy(delinearize(row, getSizes(rows)), batch.begin() + rows.begin);
  llvm::copy(delinearize(column, getSizes(columns)), batch.begin() + columns.begin);
  return batch;
}

/// Whether the kernel needs each element of `tensor` only at the same position in its results.
static bool keepsItsOrder(Value tensor) {
  SetVector<Operation *> readers(llvm::from_range, tensor.getUsers());
  for (size_t next = 0; next < readers.size(); ++next) {
    if (!isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, CheckOp, ReshapeOp, func::ReturnOp>(
            readers[next]))
      return false;
    readers.insert_range(readers[next]->getUsers());
  }
  return true;
}

SmallVector<TransposeOp> findTiledTransposes(KernelBuilder &builder, int64_t shortestSide) {
  // Four tiles of any type fit in a GPU's shared memory.
  constexpr size_t maxTiles = 4;
  SmallVector<TransposeOp> tiled;
  for (TransposeOp op : builder.getTensorOps().getOps<TransposeOp>()) {
    bool isLikeFirst = tiled.empty() || (getShape(op) == getShape(tiled[0]) &&
                                         op.getPermutation() == tiled[0].getPermutation());
    if (isLikeFirst && tiled.size() < maxTiles &&
        TransposedMatrices::of(op).hasSidesOf(shortestSide) && keepsItsOrder(op))
      tiled.push_back(op);
  }
  return tiled;
}

} // namespace dropforge
