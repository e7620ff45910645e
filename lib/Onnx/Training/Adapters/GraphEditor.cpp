#include "lib/Onnx/Training/Adapters/GraphEditor.h"

namespace dropforge {

GraphIndex::GraphIndex(onnx::GraphProto &graph, const GraphIndex *outer)
    : graph(graph), outer(outer) {
  for (const onnx::ValueInfoProto &output : graph.output())
    onlyReaders[output.name()] = nullptr;
  for (onnx::NodeProto &node : *graph.mutable_node()) {
    nodes.push_back(&node);
    for (const std::string &output : node.output())
      if (!output.empty())
        producers[output] = &node;
    for (StringRef input : getNamesRead(node))
      if (auto [entry, isFirst] = onlyReaders.try_emplace(input, &node); !isFirst)
        entry->second = nullptr;
  }
}

void GraphIndex::forEach(onnx::GraphProto &graph, function_ref<void(const GraphIndex &)> visit,
                         const GraphIndex *outer) {
  GraphIndex index(graph, outer);
  visit(index);
  for (onnx::NodeProto *node : index.nodes)
    for (onnx::AttributeProto &attribute : *node->mutable_attribute())
      if (attribute.has_g())
        forEach(*attribute.mutable_g(), visit, &index);
}

onnx::NodeProto *GraphIndex::findProducer(StringRef name) const {
  onnx::NodeProto *own = producers.lookup(name);
  return own || !outer ? own : outer->findProducer(name);
}

onnx::NodeProto *GraphIndex::findOnlyReader(StringRef name, StringRef op) const {
  onnx::NodeProto *reader = onlyReaders.lookup(name);
  return reader && isOnnxOp(*reader, op) && reader->output_size() == 1 ? reader : nullptr;
}

GraphEditor::GraphEditor(LoadedModel &model)
    : model(model), importCount(model.proto.opset_import_size()) {
  names.insert_range(model.signature.constants.keys());
  GraphIndex::forEach(*model.proto.mutable_graph(), [&](const GraphIndex &index) {
    for (const onnx::ValueInfoProto &input : index.graph.input())
      names.insert(input.name());
    for (const onnx::TensorProto &initializer : index.graph.initializer())
      names.insert(initializer.name());
    for (const onnx::NodeProto *node : index.nodes) {
      names.insert(node->name());
      names.insert_range(node->output());
    }
  });
}

std::string GraphEditor::takeName(const Twine &wanted) {
  std::string name = wanted.str();
  for (int number = 1; !names.insert(name).second; ++number)
    name = (wanted + "_" + Twine(number)).str();
  return name;
}

std::string GraphEditor::addConstant(const Twine &name, const HostTensor &value) {
  std::string taken = takeName(name);
  model.signature.constants.try_emplace(taken, value);
  return taken;
}

std::string GraphEditor::addScalar(const Twine &name, double value, int type) {
  HostTensor scalar(convertElementType(getContext(), type), {});
  ElementCodec(scalar.getElementType()).writeFloat(scalar.getMutableData(), value);
  return addConstant(name, scalar);
}

onnx::NodeProto &GraphEditor::add(onnx::GraphProto &graph, const Twine &stem, StringRef op,
                                  ArrayRef<std::string> inputs) {
  nodeCounts.try_emplace(&graph, graph.node_size());
  onnx::NodeProto &node = *graph.add_node();
  node.set_op_type(op.str());
  node.set_name(takeName(stem + "/" + op));
  node.add_output(takeName(node.name() + "_output"));
  while (!inputs.empty() && inputs.back().empty())
    inputs = inputs.drop_back();
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  return node;
}

void GraphEditor::useContribDomain(onnx::NodeProto &node) {
  constexpr StringLiteral contribDomain = "com.microsoft";
  node.set_domain(contribDomain.str());
  if (model.opsets.find(contribDomain))
    return;
  onnx::OperatorSetIdProto &entry = *model.proto.add_opset_import();
  entry.set_domain(contribDomain.str());
  entry.set_version(1);
  model.opsets.addMissing(Opsets(model.proto));
}

onnx::NodeProto &GraphEditor::change(onnx::NodeProto &node) {
  originals.try_emplace(&node, node);
  return node;
}

void GraphEditor::takeOutput(onnx::NodeProto &node, onnx::NodeProto &original) {
  node.mutable_output(0)->swap(*change(original).mutable_output(0));
}

void GraphEditor::undo() {
  for (auto &[node, original] : originals)
    *node = std::move(original);
  for (auto [graph, count] : nodeCounts)
    graph->mutable_node()->DeleteSubrange(count, graph->node_size() - count);
  model.proto.mutable_opset_import()->DeleteSubrange(importCount,
                                                     model.proto.opset_import_size() - importCount);
  originals.clear();
  nodeCounts.clear();
}

} // namespace dropforge
