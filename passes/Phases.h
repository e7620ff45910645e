// The graph pipeline in parts, for a compilation that serves several CPUs.

#ifndef DROPFORGE_PASSES_PHASES_H
#define DROPFORGE_PASSES_PHASES_H

#include "dropforge/Passes/Passes.h"

namespace dropforge {

enum class GraphPhase : uint8_t {
  /// Simplifies, quantises and differentiates. The result suits every CPU of the platform. All
  /// extension points are in this phase.
  Model,
  /// Chooses each op's algorithm for the target. Each packing of a weight is then a `df.pack`.
  Algorithms,
  /// Prepacks the weights, forms the kernels and plans their memory.
  Kernels,
};

/// Adds one part of what `buildGraphPipeline` adds.
void buildGraphPhase(OpPassManager &manager, GraphPhase phase, const Target &target,
                     const GraphPipelineOptions &options);

} // namespace dropforge

#endif
