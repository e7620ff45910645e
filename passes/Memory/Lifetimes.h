// The lifetimes of a fused function's buffers, which the memory planner and its verifier share.

#ifndef DROPFORGE_PASSES_MEMORY_LIFETIMES_H
#define DROPFORGE_PASSES_MEMORY_LIFETIMES_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// The interval in which one buffer is live. Time counts the ops that touch buffers, in program
/// order: kernels, library calls, loops, bindings and the return. A view is no buffer of its own,
/// so reading a view counts as reading the buffer behind it.
struct Lifetime {
  OpResult value;
  int64_t first; ///< The time at which it is written.
  int64_t last;  ///< The time at which it is last read.
  /// Its position among the function's results, if it is one, or is the rows appended to one.
  std::optional<int64_t> output;
};

/// The lifetimes of all buffers that the function's ops write, in the order of `first`.
SmallVector<Lifetime> findLifetimes(func::FuncOp function);

/// Whether `result` may have the same address as `input`, as far as its own kernel is concerned:
/// the kernel has finished reading each element of `input` when it writes that element of `result`.
bool canOverwrite(OpResult result, Value input);

/// Whether `result` can be written in place over `input`: its kernel allows that, and is the last
/// to read `input`. Only a kernel's first result can, so that no two results claim one input.
bool canOverwrite(const Lifetime &result, const Lifetime &input);

} // namespace dropforge

#endif
