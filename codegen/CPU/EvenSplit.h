// Cutting a static length for tasks or for a cache.

#ifndef DROPFORGE_CODEGEN_CPU_EVENSPLIT_H
#define DROPFORGE_CODEGEN_CPU_EVENSPLIT_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// Cuts a length into equal pieces, of which the last may be shorter.
struct Pieces {
  Pieces(int64_t total, int64_t longest, int64_t multiple)
      : length(std::min<int64_t>(
            total,
            llvm::alignTo(llvm::divideCeil(total, llvm::divideCeil(total, longest)), multiple))),
        count(llvm::divideCeilSigned(total, length)), lastLength(total - (count - 1) * length) {}

  Dim getLength(KernelBuilder &builder, const Dim &number) const {
    return lastLength == length
               ? length
               : builder.let(min((count - 1 - number) * length + lastLength, length));
  }

  /// Runs `body` with the length of piece `number`, which is then a constant.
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
