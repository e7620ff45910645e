// The buffers of a fused function, as the memory planner and its verifier see them.

#ifndef DROPFORGE_PASSES_MEMORY_LIFETIMES_H
#define DROPFORGE_PASSES_MEMORY_LIFETIMES_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The result of a kernel. Kernels are numbered in the order in which they run.
struct Lifetime {
  OpResult value;
  int64_t first, last;           ///< The kernel that writes it, and the last that reads it.
  std::optional<int64_t> output; ///< Which result of the function it is.
};

/// In order of definition.
SmallVector<Lifetime> findLifetimes(func::FuncOp function);

/// Whether the kernel of `result` is done with each element of `input` before it writes that one.
bool canOverwrite(OpResult result, Value input);
/// Whether `result` can use the memory of `input`, which its kernel is the last to read.
bool canOverwrite(const Lifetime &result, const Lifetime &input);

} // namespace dropforge

#endif
