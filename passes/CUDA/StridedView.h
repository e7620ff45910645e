// Finds how a library can read an operand in place, through the ops that only move its elements.

#ifndef DROPFORGE_PASSES_CUDA_STRIDEDVIEW_H
#define DROPFORGE_PASSES_CUDA_STRIDEDVIEW_H

#include "dropforge/IR/Types.h"

namespace dropforge {

/// If `op` only moves or repeats the elements of its operand, gives the index of the one that its
/// result has at `index`.
std::optional<Shape> findSourceIndex(Operation *op, ArrayRef<Dim> index);

/// A tensor whose element at `index` is at the row-major position `offset + sum(index * strides)`
/// of `base`. An axis of size 1 has a stride of 0.
struct StridedView {
  /// Whether the offset, and the strides of all but the `contiguous` axis, are multiples of 16
  /// bytes, as the libraries' fastest kernels need.
  bool isAligned(size_t contiguous) const;

  Value base;
  Dim offset;
  Shape strides;
};

/// The view of `value`, taken as a tensor of `shape`, that skips the most moves and that `suits`.
/// It is null if none that skips a move does.
std::optional<StridedView> findView(Value value, ArrayRef<Dim> shape,
                                    function_ref<bool(const StridedView &)> suits);

} // namespace dropforge

#endif
