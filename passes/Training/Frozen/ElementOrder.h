// The order in which a chain of reshapes and transposes lists the elements of a tensor.

#ifndef DROPFORGE_PASSES_TRAINING_FROZEN_ELEMENTORDER_H
#define DROPFORGE_PASSES_TRAINING_FROZEN_ELEMENTORDER_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// A nest of loops over the original tensor's row-major positions. It is canonical: no loop runs
/// once, and no two could be merged. So a reshape leaves it as it is, and equal orders compare
/// equal.
class ElementOrder {
public:
  struct Loop {
    int64_t size, stride;
    friend bool operator==(const Loop &, const Loop &) = default;
  };

  /// The original order.
  explicit ElementOrder(int64_t elements) { append({elements, 1}); }

  /// The order after transposing a tensor of `shape` that has this one. There is none if an axis
  /// does not consist of whole loops, or of equal parts of one.
  std::optional<ElementOrder> transpose(ArrayRef<int64_t> shape,
                                        ArrayRef<int64_t> permutation) const;

  /// Puts the elements of `original` in this order, with an axis for each loop.
  HostTensor apply(const HostTensor &original) const;
  Value apply(GraphBuilder &graph, Value original) const;
  /// Puts the elements of `ordered` back in the original order.
  Value undo(GraphBuilder &graph, Value ordered) const;

  SmallVector<int64_t> getSizes() const {
    return llvm::map_to_vector(loops, std::mem_fn(&Loop::size));
  }
  SmallVector<int64_t> getStrides() const {
    return llvm::map_to_vector(loops, std::mem_fn(&Loop::stride));
  }
  bool isOriginal() const { return loops.size() <= 1; }
  friend bool operator==(const ElementOrder &, const ElementOrder &) = default;

private:
  void append(Loop inner);
  /// The numbers of the loops, from the largest stride to the smallest.
  SmallVector<int64_t> sortByStride() const;

  SmallVector<Loop> loops;
};

} // namespace dropforge

#endif
