// Accumulating down the rows of a matrix, for a reduction or a scan that keeps the last axis.

#ifndef DROPFORGE_CODEGEN_CPU_COLUMNBLOCKS_H
#define DROPFORGE_CODEGEN_CPU_COLUMNBLOCKS_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// Accumulators in registers would take a cache line or two from each row, which no hardware
/// prefetcher follows. These are on the stack, one for each column of a wide block.
class ColumnBlocks {
public:
  /// Whether rows of so many `columns` are long enough to gain.
  static bool suit(const Dim &columns) { return !isKnownLess(columns, 2 * narrowest); }

  /// The `columns` of each of several `matrices` are cut into blocks, of which there are enough for
  /// a few threads.
  ColumnBlocks(KernelBuilder &builder, Arithmetic math, const Dim &matrices, Dim given)
      : builder(builder), math(math), columns(std::move(given)),
        length(max(min(floorDiv(matrices * columns, fewestBlocks * narrowest), widest / narrowest),
                   1) *
               narrowest),
        totals(builder.allocateStack(math.getRegisterType(), widest)) {}

  Dim getCount() const { return ceilDiv(columns, length); }
  Dim getLength() const { return length; }

  /// Selects a block for the next calls, and sets its accumulators to the identity of `kind`.
  void begin(const Dim &block, BinaryKind kind) {
    first = builder.let(block * length);
    size = builder.let(getCount() == 1             ? columns
                       : mod(columns, length) == 0 ? length
                                                   : min(columns - first, length));
    update(
        [&](const Dim &, const Lanes &lanes, Value) { return math.identity(kind, lanes.count); });
  }

  /// Replaces each vector of accumulators with what `body` returns for it. Null leaves it.
  void update(function_ref<Value(const Dim &column, const Lanes &, Value total)> body) {
    builder.loopVectors(
        size, builder.target.getLanes(builder.getF32Type()),
        [&](const Dim &position, const Lanes &lanes) {
          Lanes all = {lanes.count, lanes.lane};
          if (Value total = body(first + position, lanes, builder.load(totals, position, all)))
            builder.store(total, totals, position, all);
        });
  }

private:
  static constexpr int64_t narrowest = 128, widest = 1024, fewestBlocks = 8;

  KernelBuilder &builder;
  Arithmetic math;
  Dim columns, length;
  Value totals;
  Dim first, size; ///< Of the current block.
};

} // namespace dropforge

#endif
