#include "lib/Onnx/File/NormalizeGraph.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Refusal.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {
namespace {

using Attribute = onnx::AttributeProto;

/// Infers an attribute's type from the field that is set. IR version 1 did not record the type.
Attribute::AttributeType inferType(const Attribute &attribute) {
  return attribute.has_f()              ? Attribute::FLOAT
         : attribute.has_i()            ? Attribute::INT
         : attribute.has_s()            ? Attribute::STRING
         : attribute.has_t()            ? Attribute::TENSOR
         : attribute.has_g()            ? Attribute::GRAPH
         : attribute.floats_size() > 0  ? Attribute::FLOATS
         : attribute.strings_size() > 0 ? Attribute::STRINGS
                                        : Attribute::INTS;
}

onnx::TensorProto densify(onnx::SparseTensorProto &sparse, TensorReader &tensors) {
  onnx::TensorProto dense;
  dense.set_name(sparse.values().name());
  dense.set_data_type(sparse.values().data_type());
  *dense.mutable_dims() = sparse.dims();
  HostTensor value =
      withTensorName("sparse tensor", dense.name(), [&] { return packBits(tensors.take(sparse)); });
  dense.set_raw_data(value.getBytes().data(), value.getBytes().size());
  return dense;
}

/// Whether `node`, or a node in its subgraphs, draws random numbers. Such a node stays even if it
/// is unused. Random sites are numbered in the order of import, so dropping one would change the
/// masks of all later dropouts.
bool takesRandomSite(const onnx::NodeProto &node) {
  return OpRegistry::get().isRandom(node) ||
         llvm::any_of(getSubgraphs(node), [](const onnx::GraphProto *subgraph) {
           return llvm::any_of(subgraph->node(), takesRandomSite);
         });
}

/// Erases the nodes that no output or buffer depends on. Graph editors leave such nodes behind, and
/// they must not cause a refusal even if their op is unknown or their inputs are undefined.
void dropUnusedNodes(onnx::GraphProto &graph) {
  Liveness liveness(graph);
  DenseSet<const onnx::NodeProto *> used;
  liveness.walk([&](const onnx::NodeProto &node) {
    if (liveness.hasLiveOutput(node) || takesRandomSite(node) || findUpdatedBuffer(node)) {
      used.insert(&node);
      liveness.keep(node);
    }
  });
  google::protobuf::RepeatedPtrField<onnx::NodeProto> all;
  all.Swap(graph.mutable_node());
  for (onnx::NodeProto &node : all)
    if (used.contains(&node))
      *graph.add_node() = std::move(node);

  // An unused initializer is dropped only if its element type would be refused. The others stay,
  // since the options that replace or freeze weights may name them.
  llvm::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto &tensor) {
    return !liveness.isLive(tensor.name()) &&
           llvm::is_contained({onnx::TensorProto::UNDEFINED, onnx::TensorProto::STRING,
                               onnx::TensorProto::COMPLEX64, onnx::TensorProto::COMPLEX128},
                              tensor.data_type());
  });
}

void normalizeNodes(onnx::GraphProto &graph, TensorReader &tensors);

void normalizeNode(onnx::NodeProto &node, TensorReader &tensors) {
  while (node.input_size() > 1 && node.input().rbegin()->empty() && getSubgraphs(node).empty())
    node.mutable_input()->RemoveLast();
  for (Attribute &attribute : *node.mutable_attribute()) {
    if (attribute.name() == "sparse_value" && isOnnxOp(node, "Constant")) {
      *attribute.mutable_t() = densify(*attribute.mutable_sparse_tensor(), tensors);
      attribute.set_name("value");
      attribute.clear_sparse_tensor();
      attribute.clear_type();
    }
    if (attribute.type() == Attribute::UNDEFINED)
      attribute.set_type(inferType(attribute));
    if (attribute.has_g())
      normalizeNodes(*attribute.mutable_g(), tensors);
  }
}

void normalizeNodes(onnx::GraphProto &graph, TensorReader &tensors) {
  for (onnx::SparseTensorProto &sparse : *graph.mutable_sparse_initializer())
    *graph.add_initializer() = densify(sparse, tensors);
  graph.clear_sparse_initializer();
  dropUnusedNodes(graph);
  for (onnx::NodeProto &node : *graph.mutable_node())
    normalizeNode(node, tensors);
}

} // namespace

void normalizeGraph(onnx::GraphProto &graph, TensorReader &tensors) {
  // Only exact repeats are dropped. Two inputs that share a name and differ in type are refused
  // later, as a tensor that is defined twice.
  llvm::StringSet<> seen;
  llvm::erase_if(*graph.mutable_input(),
                 [&](auto &input) { return !seen.insert(input.SerializeAsString()).second; });
  normalizeNodes(graph, tensors);
}

} // namespace dropforge
