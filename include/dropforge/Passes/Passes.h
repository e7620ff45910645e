// The passes from graph to graph, and the pipeline that they form.

#ifndef DROPFORGE_PASSES_PASSES_H
#define DROPFORGE_PASSES_PASSES_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Options.h"
#include "mlir/Pass/Pass.h"

namespace dropforge {

class BatchNormOp;

#define GEN_PASS_DECL
#include "dropforge/Passes/Passes.h.inc"

/// Whether `--df-fold-batch-norm` leaves nothing of `norm` but a bias.
bool foldsIntoWeights(BatchNormOp norm);

struct GraphPipelineOptions {
  bool prepack = true;
  bool reuseBuffers = true;
  bool fuseDropout = false;
  bool cudnnDropout = true;
  bool tf32 = false;
  bool optimize = true;
  /// Called at each point, to add passes on the module.
  std::function<void(PipelinePoint, OpPassManager &)> extend = nullptr;
};

/// From an imported module to fused kernels with a memory plan, in the mode that it records.
/// `target` is the module's, and only decides which passes run.
void buildGraphPipeline(OpPassManager &manager, const Target &target,
                        const GraphPipelineOptions &options);

/// Makes the passes and pipelines available by name, as `dropforge-opt` needs.
void registerGraphPassesAndPipelines();

} // namespace dropforge

#endif
