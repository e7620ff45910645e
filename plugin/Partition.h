// Groups nodes into partitions, each of which ONNX Runtime can replace with one node.

#ifndef DROPFORGE_PLUGIN_PARTITION_H
#define DROPFORGE_PLUGIN_PARTITION_H

#include "plugin/Graph.h"

namespace dropforge::plugin {

struct Partition {
  NodeList nodes;
  /// Indices of values: those that each run brings, the initializers, and those that are read
  /// outside the partition.
  std::vector<size_t> inputs, constants, outputs;
};

/// Makes few and large partitions of the `candidates`. No path leaves a partition and comes back to
/// it, even through other partitions. A candidate is left out if a value that is no plain tensor
/// would cross a boundary, or with `needsRanks` an input of unknown rank.
std::vector<Partition> formPartitions(const Graph &graph, const NodeList &candidates,
                                      bool needsRanks);

/// Whether compiling can gain more than the few microseconds that it costs to enter a partition.
bool isWorthCompiling(const Graph &graph, const Partition &partition);

} // namespace dropforge::plugin

#endif
