// Splitting a static length into pieces, for tasks or for cache blocks.

#ifndef DROPFORGE_CODEGEN_CPU_EVENSPLIT_H
#define DROPFORGE_CODEGEN_CPU_EVENSPLIT_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// `count` pieces of one `length`, except that the last has `lastLength`.
struct EvenSplit {
  /// Splits `total` as evenly as possible into pieces of at most `maxLength`, and then rounds their
  /// length up to a `multiple`. So 130 with a maximum of 128 and a multiple of 8 is 72 + 58.
  EvenSplit(int64_t total, int64_t maxLength, int64_t multiple)
      : length(std::min<int64_t>(
            total,
            llvm::alignTo(llvm::divideCeil(total, llvm::divideCeil(total, maxLength)), multiple))),
        count(llvm::divideCeilSigned(total, length)), lastLength(total - (count - 1) * length) {}

  /// The length of piece `number`, computed at run time.
  Dim getLength(KernelBuilder &builder, const Dim &number) const {
    return lastLength == length
               ? length
               : builder.let(min((count - 1 - number) * length + lastLength, length));
  }

  /// Calls `body` with the length of piece `number` as a constant. That emits `body` twice if the
  /// last piece is shorter.
  void withLength(KernelBuilder &builder, const Dim &number,
                  function_ref<void(int64_t)> body) const {
    builder.when(
        builder.isLess(lastLength == length ? -1 : number, count - 1), [&] { body(length); },
        [&] { body(lastLength); });
  }

  int64_t length, count, lastLength;
};

} // namespace dropforge

#endif
