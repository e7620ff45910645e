// The layout of a stack, which holds the items of a sequence in one tensor, with no padding.
//
// The axes on which the items may differ in size are ragged. Each item has those axes moved to the
// front and merged into one, which makes it a number of rows, and the stack's tensor has all items'
// rows in turn. A second tensor has each item's ragged sizes. For example, with axis 1 ragged,
// items of the shapes [4, 2] and [4, 3] are a tensor of [5, 4] with the sizes [[2], [3]].
//
// The other axes keep their formulas, so a layer that reads an item still knows its channels. With
// no ragged axis, each item is one row, and there is no second tensor.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_RAGGEDAXES_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_RAGGEDAXES_H

#include "dropforge/IR/GraphBuilder.h"
#include "lib/Onnx/OnnxValue.h"

namespace dropforge {

/// The axes of an item of `rank` in the order in which a stack stores them: the `ragged` ones
/// first.
SmallVector<int64_t> getStoredOrder(int64_t rank, ArrayRef<int64_t> ragged);

/// Returns the same sequence, with the `axes` ragged too.
OnnxValue makeRagged(GraphBuilder &graph, OnnxValue stack, ArrayRef<int64_t> axes);

/// For each item, the product of the `count` columns of its `sizes` from `first` on.
Value multiplySizes(GraphBuilder &graph, Value sizes, int64_t first, int64_t count);

/// Where each of `total` rows belongs, if the items have `lengths` rows each.
struct RowOwners {
  RowOwners(GraphBuilder &graph, Value lengths, const Dim &total);

  /// For each row: its item, that item's first row, and its own place in the item.
  Value item, start, offset;
};

} // namespace dropforge

#endif
