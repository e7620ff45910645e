#include "lib/Onnx/File/NormalizeGraph.h"

#include "lib/Onnx/File/ModelFile.h"
#include "lib/Onnx/Refusal.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {
namespace {

using Attribute = onnx::AttributeProto;

/// The first version of the format did not record it.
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
      about("sparse tensor", dense.name(), [&] { return packBits(tensors.take(sparse)); });
  dense.set_raw_data(value.getBytes().data(), value.getBytes().size());
  return dense;
}

/// Draws are numbered in the file's order, and one that is unused must not shift the others.
bool draws(const onnx::NodeProto &node) {
  StringRef op = node.op_type();
  return op.starts_with("Random") ||
         llvm::is_contained({"Bernoulli", "Dropout", "Multinomial"}, op) ||
         llvm::any_of(getSubgraphs(node),
                      [](auto *graph) { return llvm::any_of(graph->node(), draws); });
}

/// An unused node may be of any op, and may read what is no longer there.
void dropUnusedNodes(onnx::GraphProto &graph) {
  llvm::StringSet<> needed;
  for (const onnx::ValueInfoProto &output : graph.output())
    needed.insert(output.name());
  DenseSet<const onnx::NodeProto *> used;
  for (std::vector<const onnx::NodeProto *> sorted = sortNodes(graph);
       const onnx::NodeProto *node : llvm::reverse(sorted))
    if (draws(*node) || llvm::any_of(node->output(), [&](auto &name) {
          return !name.empty() && needed.contains(name);
        })) {
      used.insert(node);
      needed.insert_range(getNamesRead(*node));
    }
  google::protobuf::RepeatedPtrField<onnx::NodeProto> all;
  all.Swap(graph.mutable_node());
  for (onnx::NodeProto &node : all)
    if (used.contains(&node))
      *graph.add_node() = std::move(node);

  // Others stay, since the options `weights` and `freeze` may name them.
  llvm::erase_if(*graph.mutable_initializer(), [&](const onnx::TensorProto &tensor) {
    return !needed.contains(tensor.name()) &&
           llvm::is_contained({onnx::TensorProto::UNDEFINED, onnx::TensorProto::STRING,
                               onnx::TensorProto::COMPLEX64, onnx::TensorProto::COMPLEX128},
                              tensor.data_type());
  });
}

void tidyNodes(onnx::GraphProto &graph, TensorReader &tensors);

void tidyNode(onnx::NodeProto &node, TensorReader &tensors) {
  while (node.input_size() > 1 && node.input().rbegin()->empty() && getSubgraphs(node).empty())
    node.mutable_input()->RemoveLast();
  for (Attribute &attribute : *node.mutable_attribute()) {
    if (attribute.name() == "sparse_value" && node.op_type() == "Constant") {
      *attribute.mutable_t() = densify(*attribute.mutable_sparse_tensor(), tensors);
      attribute.set_name("value");
      attribute.clear_sparse_tensor();
      attribute.clear_type();
    }
    if (attribute.type() == Attribute::UNDEFINED)
      attribute.set_type(inferType(attribute));
    if (attribute.has_g())
      tidyNodes(*attribute.mutable_g(), tensors);
  }
}

void tidyNodes(onnx::GraphProto &graph, TensorReader &tensors) {
  for (onnx::SparseTensorProto &sparse : *graph.mutable_sparse_initializer())
    *graph.add_initializer() = densify(sparse, tensors);
  graph.clear_sparse_initializer();
  dropUnusedNodes(graph);
  for (onnx::NodeProto &node : *graph.mutable_node())
    tidyNode(node, tensors);
}

} // namespace

void tidy(onnx::GraphProto &graph, TensorReader &tensors) {
  // Inputs of one name that differ are refused later, as any tensor that is defined twice is.
  llvm::StringSet<> seen;
  llvm::erase_if(*graph.mutable_input(),
                 [&](auto &input) { return !seen.insert(input.SerializeAsString()).second; });
  tidyNodes(graph, tensors);
}

} // namespace dropforge
