#include "lib/Onnx/File/IsolateNode.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {

void isolateNode(onnx::GraphProto &graph, size_t position) {
  if (position >= size_t(graph.node_size()))
    refuse(DiagnosticCode::InvalidOption, "there is no node {0}, since the graph has {1}", position,
           graph.node_size());
  const onnx::NodeProto &node = graph.node(int(position));
  llvm::SetVector<StringRef> read(llvm::from_range, getNamesRead(node));
  read.remove("");

  onnx::GraphProto isolated;
  llvm::StringSet<> defined;
  auto moveIfRead = [&](auto &from, auto &to, auto nameOf) {
    for (auto &proto : from)
      if (read.contains(nameOf(proto))) {
        defined.insert(nameOf(proto));
        *to.Add() = std::move(proto);
      }
  };
  auto ownName = [](const auto &proto) -> StringRef { return proto.name(); };
  moveIfRead(*graph.mutable_input(), *isolated.mutable_input(), ownName);
  moveIfRead(*graph.mutable_initializer(), *isolated.mutable_initializer(), ownName);
  moveIfRead(*graph.mutable_sparse_initializer(), *isolated.mutable_sparse_initializer(),
             [](const auto &sparse) -> StringRef { return sparse.values().name(); });
  moveIfRead(*graph.mutable_node(), *isolated.mutable_node(), [](const auto &other) {
    return isOnnxOp(other, "Constant") && other.output_size() == 1 ? StringRef(other.output(0))
                                                                   : "";
  });

  for (const auto *recorded : {&graph.value_info(), &graph.output()})
    for (const onnx::ValueInfoProto &value : *recorded)
      if (read.contains(value.name()) && value.has_type() && defined.insert(value.name()).second)
        *isolated.add_input() = value;
  for (StringRef name : read)
    if (!defined.contains(name))
      refuse(DiagnosticCode::NeedsStaticShape,
             "node {0} reads {1}, whose type the file does not record; run ONNX's shape inference "
             "on the model first",
             quote(getName(node)), quote(name));

  *isolated.add_node() = node;
  for (const std::string &output : node.output())
    if (!output.empty())
      isolated.add_output()->set_name(output);
  graph = std::move(isolated);
}

} // namespace dropforge
