// Queries and walks over ONNX's GraphProto and NodeProto.

#ifndef DROPFORGE_LIB_ONNX_FILE_GRAPHUTILS_H
#define DROPFORGE_LIB_ONNX_FILE_GRAPHUTILS_H

#include "dropforge/IR/Support.h"
#include "llvm/ADT/StringSet.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// A node's name, or if it has none, the name of its first output.
StringRef getName(const onnx::NodeProto &node);

/// The value for `key` in the `metadata_props` of a node, a graph or a value.
std::optional<StringRef> findMetadata(const auto &proto, StringRef key) {
  for (const onnx::StringStringEntryProto &entry : proto.metadata_props())
    if (entry.key() == key)
      return entry.value();
  return std::nullopt;
}

/// If the node is a Where with the mark `dropforge.update`, the name of the initializer that it
/// updates in training, which is its last input.
std::optional<StringRef> findUpdatedBuffer(const onnx::NodeProto &node);

onnx::NodeProto makeIdentity(const std::string &input, const std::string &output);

/// The attribute `name`, or null if the node does not have it.
const onnx::AttributeProto *findAttribute(const onnx::NodeProto &node, StringRef name);
/// The value of an integer attribute, or `absent`.
int64_t getIntAttribute(const onnx::NodeProto &node, StringRef name, int64_t absent = 0);
/// The value of a float attribute, or `absent`.
float getFloatAttribute(const onnx::NodeProto &node, StringRef name, float absent);
/// Sets an integer attribute, and adds it if the node does not have it.
void setAttribute(onnx::NodeProto &node, StringRef name, int64_t value);
/// Sets a float attribute, and adds it if the node does not have it.
void setFloatAttribute(onnx::NodeProto &node, StringRef name, float value);

/// The graphs among a node's attributes, such as a Loop's body.
SmallVector<const onnx::GraphProto *> getSubgraphs(const onnx::NodeProto &node);

/// Visits each node of `graph` and of its subgraphs, in the file's order.
void forEachNode(const onnx::GraphProto &graph, function_ref<void(const onnx::NodeProto &)> visit);

/// The names that a node reads: its inputs, and those that its subgraphs capture from outside.
SmallVector<StringRef> getNamesRead(const onnx::NodeProto &node);

/// Sorts the nodes topologically, and otherwise keeps the file's order. Refuses a cycle.
std::vector<const onnx::NodeProto *> sortNodes(const onnx::GraphProto &graph);

/// Finds the nodes and the names that a graph's outputs depend on, in one backward walk. The caller
/// decides at each node what to `keep`, so it may keep a rewritten node in place of the original.
class Liveness {
public:
  /// Makes the outputs of `graph` live.
  explicit Liveness(const onnx::GraphProto &graph);

  /// Visits each node of the graph after all nodes that read it.
  void walk(function_ref<void(const onnx::NodeProto &)> visit) const;
  /// Makes the names that `node` reads live.
  void keep(const onnx::NodeProto &node) { live.insert_range(getNamesRead(node)); }

  /// Whether `name` is an output of the graph, or is read by a node that has been kept.
  bool isLive(StringRef name) const { return !name.empty() && live.contains(name); }
  bool hasLiveOutput(const onnx::NodeProto &node) const {
    return llvm::any_of(node.output(), [&](StringRef name) { return isLive(name); });
  }

private:
  const onnx::GraphProto &graph;
  llvm::StringSet<> live;
};

} // namespace dropforge

#endif
