// Predicts, before fusion, whether a value will be stored.

#ifndef DROPFORGE_PASSES_READERS_H
#define DROPFORGE_PASSES_READERS_H

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Pool.h"

namespace dropforge {

/// Whether `value` goes through memory because a pool or several ops read it. Casts and reshapes
/// cost nothing, so their readers count in their place.
inline bool isStoredForReaders(Value value) {
  if (value.use_empty())
    return false;
  Operation *reader = *value.user_begin();
  if (!llvm::all_equal(value.getUsers()) || isa<PoolOp>(reader))
    return true;
  return isa<CastOp, ReshapeOp, RebindOp>(reader) && isStoredForReaders(reader->getResult(0));
}

} // namespace dropforge

#endif
