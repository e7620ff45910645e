// Decides which nodes to claim, by compiling them. ONNX Runtime cannot take back a claimed node, so
// a partition is claimed only once its module is loaded.

#ifndef DROPFORGE_PLUGIN_PLANNER_H
#define DROPFORGE_PLUGIN_PLANNER_H

#include "plugin/Kernel.h"

namespace dropforge::plugin {

struct Claim {
  Partition partition;
  std::unique_ptr<Kernel> kernel;
};

/// Compiles the largest partitions of the `candidates` first. If one is refused, it leaves out the
/// node at fault, and tries again with the rest. The cache holds both the modules and the refusals,
/// so a later start takes the same steps without the compiler.
///
/// `kernelCount` is how many kernels the session has so far.
std::vector<Claim> planClaims(const Graph &graph, const NodeList &candidates,
                              const SessionContext &context, uint32_t kernelCount);

} // namespace dropforge::plugin

#endif
