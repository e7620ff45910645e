// What passes and kernel generators know about the machine.

#ifndef DROPFORGE_IR_TARGET_H
#define DROPFORGE_IR_TARGET_H

#include "dropforge/IR/Types.h"

namespace dropforge {

/// The defaults describe AVX2.
struct Target {
  int64_t vectorBytes = 32;
  int64_t vectorRegisters = 16;
  int64_t cacheBytes = 512 << 10; ///< One core's second-level cache.
  /// On a GPU a task is a warp, whose threads stand for a vector's lanes. Those above are unused.
  bool isGpu = false;

  /// A kernel has at least this many tasks, if they are worth handing out.
  static constexpr int64_t wantedTasks = 64;

  /// Emits an error for values that no machine has.
  LogicalResult verify(Location location) const;
  /// How many elements a vector holds. Narrow types are computed in 32 bits or less, and take
  /// the lanes of that size.
  int64_t getLanes(Type elementType) const;
  /// How many lanes a loop has that wants several `vectors` in flight. A GPU has warps for that.
  int64_t getWidth(Type elementType, int64_t vectors) const {
    return isGpu ? 1 : vectors * getLanes(elementType);
  }
  int64_t getThreadsPerTask() const { return isGpu ? 32 : 1; }
  /// A task that is bound by memory touches about this many elements. On a CPU that takes some
  /// microseconds: long against handing the task out, and short against the wait for the last one.
  int64_t getElementsPerTask() const { return isGpu ? 256 : 16384; }
  /// How many of `count` items a task takes, where it would like `usual`. A small kernel's tasks
  /// shrink, as far as an eighth, so that many cores all have some.
  Dim getItemsPerTask(const Dim &count, const Dim &usual) const;
  /// How many multiply-adds a core does in the time that one element takes to arrive from main
  /// memory, or from the cache that the cores share. It does two vectors of them in a cycle.
  double getMemoryCost() const { return double(vectorBytes) * 0.55; }
  double getSharedCacheCost() const { return double(vectorBytes) * 0.25; }
  /// The most rows that a register tile of `vectors` columns can have.
  int64_t getTileRows(int64_t vectors) const;
  /// The tile width, in elements, that multiplies by a matrix of `columns` fastest.
  int64_t choosePanelWidth(const Dim &columns, Type elementType) const;
};

} // namespace dropforge

#endif
