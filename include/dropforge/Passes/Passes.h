// The graph passes, which rewrite a module of the `df` dialect into another, and their pipeline.

#ifndef DROPFORGE_PASSES_PASSES_H
#define DROPFORGE_PASSES_PASSES_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/PassStatistics.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Options.h"

namespace dropforge {

class BatchNormOp;

/// A unit attribute on the module, which makes the passes explain their decisions in remarks.
constexpr StringLiteral remarksAttrName = "df.remarks";

/// What `--df-quantize-model` has done to a function, and what it has left, for the report.
constexpr StringLiteral quantizedAttrName = "df.quantized",
                        leftInFloatAttrName = "df.left_in_float";

#define GEN_PASS_DECL
#include "dropforge/Passes/Passes.h.inc"

/// Whether `--df-fold-batch-norm` can fold `norm` into the weights of the layer before it.
bool foldsIntoWeights(BatchNormOp norm);

struct GraphPipelineOptions {
  bool prepack = true;      ///< Pack constant weights at compile time.
  bool reuseBuffers = true; ///< Let buffers with disjoint lifetimes share memory.
  bool fuseDropout = false; ///< Let a dropout share a kernel with other ops.
  bool cudnnDropout = true; ///< On a GPU, let cuDNN draw the masks of dropouts that are not fused.
  bool tf32 = false;        ///< On a GPU, let GEMMs of `f32` round their inputs to TF32.
  bool optimize = true;     ///< Run the passes that only make the model faster.
  bool recompute = false;   ///< Compute activations again in the backward pass.
  QuantizeOption quantize = QuantizeOption::None;
  PrecisionOption precision = PrecisionOption::Float32;
  /// Called at each extension point, so that the caller can add its own passes on the module.
  std::function<void(PipelinePoint, OpPassManager &)> extend = nullptr;
};

/// Adds the passes that turn an imported module into fused kernels with a memory plan. `target`
/// must be the module's own, and only decides which passes run.
void buildGraphPipeline(OpPassManager &manager, const Target &target,
                        const GraphPipelineOptions &options);

/// Makes the passes and pipelines available by name, as `dropforge-opt` needs.
void registerGraphPassesAndPipelines();

} // namespace dropforge

#endif
