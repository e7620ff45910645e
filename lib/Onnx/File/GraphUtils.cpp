#include "lib/Onnx/File/GraphUtils.h"

#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/Refusal.h"

#include <queue>

namespace dropforge {

StringRef getName(const onnx::NodeProto &node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::optional<StringRef> findUpdatedBuffer(const onnx::NodeProto &node) {
  if (isOnnxOp(node, "Where") && node.input_size() == 3 && findMetadata(node, "dropforge.update"))
    return node.input(2);
  return std::nullopt;
}

onnx::NodeProto makeIdentity(const std::string &input, const std::string &output) {
  onnx::NodeProto node;
  node.set_op_type("Identity");
  node.add_input(input);
  node.add_output(output);
  return node;
}

const onnx::AttributeProto *findAttribute(const onnx::NodeProto &node, StringRef name) {
  auto found = llvm::find_if(node.attribute(), [&](auto &own) { return own.name() == name; });
  return found == node.attribute().end() ? nullptr : &*found;
}

int64_t getIntAttribute(const onnx::NodeProto &node, StringRef name, int64_t absent) {
  const onnx::AttributeProto *attribute = findAttribute(node, name);
  return attribute ? attribute->i() : absent;
}

float getFloatAttribute(const onnx::NodeProto &node, StringRef name, float absent) {
  const onnx::AttributeProto *attribute = findAttribute(node, name);
  return attribute ? attribute->f() : absent;
}

static onnx::AttributeProto &resetAttribute(onnx::NodeProto &node, StringRef name,
                                            onnx::AttributeProto::AttributeType type) {
  auto found =
      llvm::find_if(*node.mutable_attribute(), [&](auto &own) { return own.name() == name; });
  onnx::AttributeProto &attribute =
      found == node.attribute().end() ? *node.add_attribute() : *found;
  attribute.set_name(name.str());
  attribute.set_type(type);
  return attribute;
}

void setAttribute(onnx::NodeProto &node, StringRef name, int64_t value) {
  resetAttribute(node, name, onnx::AttributeProto::INT).set_i(value);
}

void setFloatAttribute(onnx::NodeProto &node, StringRef name, float value) {
  resetAttribute(node, name, onnx::AttributeProto::FLOAT).set_f(value);
}

SmallVector<const onnx::GraphProto *> getSubgraphs(const onnx::NodeProto &node) {
  SmallVector<const onnx::GraphProto *> graphs;
  for (const onnx::AttributeProto &attribute : node.attribute())
    if (attribute.has_g())
      graphs.push_back(&attribute.g());
  return graphs;
}

void forEachNode(const onnx::GraphProto &graph, function_ref<void(const onnx::NodeProto &)> visit) {
  for (const onnx::NodeProto &node : graph.node()) {
    visit(node);
    for (const onnx::GraphProto *subgraph : getSubgraphs(node))
      forEachNode(*subgraph, visit);
  }
}

SmallVector<StringRef> getNamesRead(const onnx::NodeProto &node) {
  auto names = llvm::to_vector_of<StringRef>(node.input());
  for (const onnx::GraphProto *graph : getSubgraphs(node)) {
    llvm::SetVector<StringRef> read;
    DenseSet<StringRef> own;
    for (const onnx::ValueInfoProto &input : graph->input())
      own.insert(input.name());
    for (const onnx::TensorProto &initializer : graph->initializer())
      own.insert(initializer.name());
    for (const onnx::NodeProto &inner : graph->node()) {
      read.insert_range(getNamesRead(inner));
      own.insert_range(inner.output());
    }
    for (const onnx::ValueInfoProto &output : graph->output())
      read.insert(output.name());
    llvm::copy_if(read, std::back_inserter(names),
                  [&](StringRef name) { return !own.contains(name); });
  }
  return names;
}

std::vector<const onnx::NodeProto *> sortNodes(const onnx::GraphProto &graph) {
  // Kahn's algorithm, which always takes the ready node that comes first in the file.
  llvm::StringMap<int> producers;
  for (int position : llvm::seq(graph.node_size()))
    for (const std::string &output : graph.node(position).output())
      if (!output.empty())
        producers[output] = position;

  std::vector<SmallVector<int, 2>> readers(graph.node_size());
  std::vector<int> waitingFor(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int position : llvm::seq(graph.node_size())) {
    for (StringRef input : getNamesRead(graph.node(position)))
      if (auto producer = producers.find(input); producer != producers.end()) {
        readers[producer->second].push_back(position);
        ++waitingFor[position];
      }
    if (waitingFor[position] == 0)
      ready.push(position);
  }

  std::vector<const onnx::NodeProto *> sorted;
  while (!ready.empty()) {
    int position = ready.top();
    ready.pop();
    sorted.push_back(&graph.node(position));
    for (int reader : readers[position])
      if (--waitingFor[reader] == 0)
        ready.push(reader);
  }
  for (int position : llvm::seq(graph.node_size()))
    if (waitingFor[position] > 0)
      refuse("the graph has a cycle, on which node {0} depends",
             quote(getName(graph.node(position))));
  return sorted;
}

Liveness::Liveness(const onnx::GraphProto &graph) : graph(graph) {
  for (const onnx::ValueInfoProto &output : graph.output())
    live.insert(output.name());
}

void Liveness::walk(function_ref<void(const onnx::NodeProto &)> visit) const {
  std::vector<const onnx::NodeProto *> sorted = sortNodes(graph);
  for (const onnx::NodeProto *node : llvm::reverse(sorted))
    visit(*node);
}

} // namespace dropforge
