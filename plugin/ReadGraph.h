// Reads ONNX Runtime's opaque graphs.

#ifndef DROPFORGE_PLUGIN_READGRAPH_H
#define DROPFORGE_PLUGIN_READGRAPH_H

#include "plugin/Graph.h"
#include "plugin/Overrides.h"

namespace dropforge::plugin {

/// The nodes in an order of execution that keeps to the file's, as far as that is still known.
std::vector<Ort::ConstNode> sortNodes(Ort::ConstGraph graph);

/// `nodes` is what `sortNodes` gives, and the result's nodes have the same order.
Graph readGraph(Ort::ConstGraph graph, const std::vector<Ort::ConstNode> &nodes,
                Overrides &overrides);

Opsets readOpsets(Ort::ConstGraph graph);
/// The node's op, and those in its subgraphs.
std::set<Op> collectOps(Ort::ConstNode node);

} // namespace dropforge::plugin

#endif
