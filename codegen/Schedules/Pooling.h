// Vectors of channels, under a sliding window.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_POOLING_H
#define DROPFORGE_CODEGEN_SCHEDULES_POOLING_H

#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/PoolEnums.h"

namespace dropforge {

/// What one kind of op does with a window.
struct WindowRule {
  function_ref<Values(const Lanes &)> start;
  /// Takes one tap's input into the totals, of which the first is the result. The index is the
  /// tap's, then the channel's.
  function_ref<Values(ValueRange totals, Value input, ArrayRef<Dim> tap, const Lanes &)> update;
  /// The kind of pool, if the result is to be divided as its is.
  std::optional<PoolKind> mean;
  /// The type of the first total, if it is to be converted to the input's.
  Type sumType = nullptr;
};

/// Slides `window` over the first operand of `op`.
void emitWindows(KernelBuilder &builder, Operation *op, WindowAttr window, const WindowRule &rule);

/// How many lanes a window kernel works with.
int64_t chooseChannelWidth(KernelBuilder &builder, Type elementType);

/// Shares out the pixels of an `image` among tasks. The index that `body` takes has no channel.
void forEachPixel(KernelBuilder &builder, ArrayRef<Dim> image, int64_t workPerElement,
                  function_ref<void(ArrayRef<Dim>)> body);

/// What a mean pool of `image` divides the window at `pixel` by.
Dim countTaps(KernelBuilder &builder, WindowAttr window, PoolKind kind, ArrayRef<Dim> image,
              ArrayRef<Dim> pixel);

} // namespace dropforge

#endif
