// Packing allocations into memory, so that those that are live at the same time never overlap.

#ifndef DROPFORGE_PASSES_MEMORY_PLACEMENT_H
#define DROPFORGE_PASSES_MEMORY_PLACEMENT_H

#include "dropforge/IR/Dim.h"

namespace dropforge {

/// The memory of one buffer, and of the buffers that in turn overwrite it in place.
struct Allocation {
  Dim bytes;
  int64_t first, last;          ///< The first and the last time at which it is live.
  int64_t slot = 0, offset = 0; ///< Its place, which the functions below choose.
};

/// Gives each allocation, whose size must be static, an offset in slot 0. Returns that slot's size.
/// The allocations must be in the order of `first`, and may be reordered.
int64_t placeAtOffsets(MutableArrayRef<Allocation *> allocations);

/// Gives each allocation a whole slot, which it shares only with others that are not live with it.
/// The slots are numbered from `firstSlot`, and their sizes are returned. The allocations must be
/// in the order of `first`.
Shape placeInSlots(ArrayRef<Allocation *> allocations, int64_t firstSlot);

/// The same with less memory, for sizes that do not depend on the data.
Shape placeInSharedSlots(ArrayRef<Allocation *> allocations, int64_t firstSlot);

} // namespace dropforge

#endif
