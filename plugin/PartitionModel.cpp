#include "plugin/PartitionModel.h"

#include "plugin/OnnxProto.h"

namespace dropforge::plugin {

using namespace proto;

PartitionModel::PartitionModel(const Graph &graph, const Partition &partition,
                               const Weights &weights)
    : opsets(graph.opsets) {
  Writer writer;
  writer.add(GraphName, "partition");
  for (size_t index : partition.nodes) {
    const Node &node = graph.nodes[index];
    writer.add(GraphNode, node.proto);
    auto has = [&](const char *name) { return node.allOps.contains({"", name}); };
    mayChangeRanks |= (has("Loop") || has("Scan")) && (has("Squeeze") || has("If"));
  }
  for (size_t constant : partition.constants)
    writer.add(GraphInitializer, weights.encode(constant));
  for (size_t input : partition.inputs) {
    inputNames.push_back(graph.values[input].name);
    inputTypes.push_back(graph.values[input].type);
  }
  for (size_t output : partition.outputs) {
    const Value &value = graph.values[output];
    outputNames.push_back(value.name);
    outputElements.push_back(value.type.element);
    writer.add(GraphOutput,
               encodeValueInfo(value.name, encodeType({value.type.element, std::nullopt})));
  }
  body = writer.take();
}

std::string PartitionModel::encode(const Signature &signature) const {
  Writer inputs;
  for (size_t index = 0; index < signature.size(); ++index)
    inputs.add(GraphInput, encodeValueInfo(inputNames[index], encodeType(signature[index])));
  return encodeModel(body + inputs.take(), opsets);
}

} // namespace dropforge::plugin
