// Plans and runs cuDNN's operation graphs, through the library in the folder Frontend.

#ifndef DROPFORGE_RUNTIME_CUDA_CUDNNGRAPHS_H
#define DROPFORGE_RUNTIME_CUDA_CUDNNGRAPHS_H

#include "runtime/CUDA/Frontend/GraphPlanner.h"
#include "runtime/CUDA/Stream.h"

#include <span>

namespace dropforge::runtime::cuda {

class CudnnGraphs {
public:
  /// Loads the library on first use.
  explicit CudnnGraphs(Stream &stream);

  /// Null if cuDNN has no suitable engine. The plan must not outlive this object.
  std::unique_ptr<GraphPlan> plan(const auto &graph) {
    return std::unique_ptr<GraphPlan>(planner->plan(graph));
  }
  /// Why the last graph has no plan, on one line.
  std::string getError() const;

  /// Queues the plan on the stream, with a buffer for each of its graph's `tensors`.
  void queue(const GraphPlan &plan, std::span<const void *const> buffers, void *workspace) const;

private:
  std::unique_ptr<GraphPlanner> planner;
};

/// A dense, row-major tensor.
TensorLayout makeDenseLayout(std::span<const int64_t> sizes);

} // namespace dropforge::runtime::cuda

#endif
