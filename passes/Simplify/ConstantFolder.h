// The constant folder that `--df-fold-constants` and `--df-prepack` share.

#ifndef DROPFORGE_PASSES_SIMPLIFY_CONSTANTFOLDER_H
#define DROPFORGE_PASSES_SIMPLIFY_CONSTANTFOLDER_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

struct FoldingOptions {
  /// Also fold `df.pack` and `df.winograd_input`, which lay weights out for a kernel.
  bool prepack = false;
  /// Emit a remark for each other op that reads only constants, but is left to run time.
  bool explain = false;
};

/// Replaces the values that depend only on constants with constants, and erases the dead ops.
/// Returns the number of ops that it has folded away.
int64_t foldConstants(func::FuncOp function, FoldingOptions options);

} // namespace dropforge

#endif
