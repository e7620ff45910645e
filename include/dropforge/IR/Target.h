// What passes and kernel generators know about the machine.

#ifndef DROPFORGE_IR_TARGET_H
#define DROPFORGE_IR_TARGET_H

#include "dropforge/IR/Types.h"

namespace dropforge {

/// The defaults describe AVX2.
struct Target {
  int64_t vectorBytes = 32;
  int64_t vectorRegisters = 16;

  /// Emits an error for values that no machine has.
  LogicalResult verify(Location location) const;
  /// How many elements a vector holds. Narrow types are computed in 32 bits or less, and take
  /// the lanes of that size.
  int64_t getLanes(Type elementType) const;
  /// The most rows that a register tile of `vectors` columns can have.
  int64_t getTileRows(int64_t vectors) const;
  /// The tile width, in elements, that multiplies by a matrix of `columns` fastest.
  int64_t choosePanelWidth(const Dim &columns, Type elementType) const;
};

} // namespace dropforge

#endif
