// The memory that a training step takes, for the report.

#ifndef DROPFORGE_LIB_COMPILER_STEPMEMORY_H
#define DROPFORGE_LIB_COMPILER_STEPMEMORY_H

#include "lib/Compiler/ExampleSizes.h"

namespace dropforge {

/// Sizes are in bytes. They leave out the batch itself, and the libraries' workspaces on a GPU.
struct StepMemory {
  /// `module` trains, and has its memory plan.
  explicit StepMemory(ModuleOp module);

  int64_t variables = 0; ///< The parameters and the running statistics.
  int64_t gradients = 0; ///< Accumulating several batches takes as much again.
  int64_t optimizer = 0; ///< Adam's moments, or SGD's momentum.
  int64_t activations = 0;
  /// The example that `activations` is for, if the batch has symbolic sizes.
  ExampleSizes sizes;
  /// Whether some buffers are missing from `activations`, since their sizes depend on the data.
  bool isIncomplete = false;

private:
  int64_t measureArena(func::FuncOp function);
};

} // namespace dropforge

#endif
