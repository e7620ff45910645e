// Looks things up in a loaded model's graphs, and edits them in a way that can be undone.
//
// A training module computes with nodes that its export must not have. The export finds nodes by
// their addresses, so both use one graph, and no edit moves or removes a node.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_GRAPHEDITOR_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_GRAPHEDITOR_H

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/LoadedModel.h"

namespace dropforge {

/// Which nodes of one graph write and read each tensor, as of when this was made.
class GraphIndex {
public:
  /// Calls `visit` with the index of `graph`, and then with that of each graph within it.
  static void forEach(onnx::GraphProto &graph, function_ref<void(const GraphIndex &)> visit,
                      const GraphIndex *outer = nullptr);

  /// The node that writes `name`, in this graph or one around it, or null.
  onnx::NodeProto *findProducer(StringRef name) const;
  /// The node of this graph that reads `name`, if it is the only reader and the standard op `op`.
  onnx::NodeProto *findOnlyReader(StringRef name, StringRef op) const;

  onnx::GraphProto &graph;
  SmallVector<onnx::NodeProto *> nodes;

private:
  GraphIndex(onnx::GraphProto &graph, const GraphIndex *outer);

  const GraphIndex *outer;
  llvm::StringMap<onnx::NodeProto *> producers;
  /// Null if there are several readers, or if the tensor is an output of the graph.
  llvm::StringMap<onnx::NodeProto *> onlyReaders;
};

class GraphEditor {
public:
  explicit GraphEditor(LoadedModel &model);

  /// Returns `wanted`, or that with a number after it, as a name that nothing in the model has.
  std::string takeName(const Twine &wanted);
  /// Adds a constant that is never trained, and returns its name.
  std::string addConstant(const Twine &name, const HostTensor &value);
  /// Adds a float scalar of ONNX's `type`.
  std::string addScalar(const Twine &name, double value, int type = onnx::TensorProto::FLOAT);

  /// Appends a node to `graph`. It and its one output get new names that start with `stem`.
  onnx::NodeProto &add(onnx::GraphProto &graph, const Twine &stem, StringRef op,
                       ArrayRef<std::string> inputs);
  /// Makes `node` one of ONNX Runtime's own ops.
  void useContribDomain(onnx::NodeProto &node);
  /// Must be called before a node that the editor did not add is changed. Returns `node`.
  onnx::NodeProto &change(onnx::NodeProto &node);
  /// Makes `node` write the first output of `original` in its place.
  void takeOutput(onnx::NodeProto &node, onnx::NodeProto &original);

  /// Restores the nodes and the opset imports. The new constants stay, though nothing reads them.
  void undo();

  MLIRContext *getContext() const { return model.tensors.getContext(); }
  int64_t getOpset() const { return model.opsets.find(onnxDomain).value_or(0); }

  LoadedModel &model;

private:
  llvm::StringSet<> names;
  /// What `undo` restores.
  DenseMap<onnx::NodeProto *, onnx::NodeProto> originals;
  DenseMap<onnx::GraphProto *, int> nodeCounts;
  int importCount;
};

} // namespace dropforge

#endif
