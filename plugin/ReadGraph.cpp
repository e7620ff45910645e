#include "plugin/ReadGraph.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Text.h"
#include "plugin/OnnxProto.h"

#include <algorithm>

namespace dropforge::plugin {
namespace {

using namespace proto;

/// Sorts what ONNX Runtime keeps in hash tables, whose order would differ between processes and so
/// change the cache's keys.
template <typename Item>
std::vector<Item> sortByName(std::vector<Item> items) {
  std::ranges::sort(items, {}, [](const Item &item) { return item.GetName(); });
  return items;
}

/// The node's inputs that are not omitted, and then what its subgraphs read from outside.
std::vector<Ort::ConstValueInfo> listValuesRead(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  std::erase_if(values, [](const OrtValueInfo *value) { return !value; });
  std::ranges::copy(sortByName(node.GetImplicitInputs()), std::back_inserter(values));
  return values;
}

/// Null if the value's type is unknown.
Ort::ConstTypeInfo findType(Ort::ConstValueInfo value) {
  const OrtTypeInfo *type = nullptr;
  Ort::Status ignored(Ort::GetApi().GetValueInfoTypeInfo(value, &type));
  return Ort::ConstTypeInfo(type);
}

TensorType readTensorType(Ort::ConstTensorTypeAndShapeInfo info) {
  TensorType type = {info.GetElementType(), std::nullopt};
  if (!info.HasShape())
    return type;
  std::vector<const char *> symbols = info.GetSymbolicDimensions();
  std::vector<Axis> &shape = type.shape.emplace();
  for (int64_t size : info.GetShape())
    shape.push_back({size, symbols[shape.size()] ? symbols[shape.size()] : ""});
  return type;
}

/// Empty for a type that is unknown, or that the compiler lacks.
std::string encodeAnyType(Ort::ConstTypeInfo type) {
  auto wrap = [](Field kind, const Ort::TypeInfo &content) {
    return Writer()
        .add(kind, Writer().add(TypeElement, encodeAnyType(content.GetConst())).take())
        .take();
  };
  switch (type ? type.GetONNXType() : ONNX_TYPE_UNKNOWN) {
  case ONNX_TYPE_TENSOR:
    return encodeType(readTensorType(type.GetTensorTypeAndShapeInfo()));
  case ONNX_TYPE_SEQUENCE:
    return wrap(TypeSequence, type.GetSequenceTypeInfo().GetSequenceElementType());
  case ONNX_TYPE_OPTIONAL:
    return wrap(TypeOptional, type.GetOptionalTypeInfo().GetOptionalElementType());
  default:
    return "";
  }
}

struct Tensor {
  TensorType type;
  std::string_view data;
};

/// Throws for a tensor that has no plain bytes, such as one of strings.
Tensor readTensor(Ort::ConstValue value) {
  if (!value.IsTensor() || !findElement(value.GetTensorTypeAndShapeInfo().GetElementType()))
    throw std::runtime_error("it has a constant of a type that Dropforge lacks");
  Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  Tensor tensor = {{info.GetElementType(), std::vector<Axis>()}, {}};
  for (int64_t size : info.GetShape())
    tensor.type.shape->push_back({size, ""});
  if (size_t bytes = value.GetTensorSizeInBytes())
    tensor.data = {static_cast<const char *>(value.GetTensorRawData()), bytes};
  return tensor;
}

template <typename Item>
Item readItem(Ort::ConstOpAttr attribute) {
  Item item = {};
  Ort::ThrowOnError(attribute.GetValue(item));
  return item;
}

template <typename Item>
std::vector<Item> readItems(Ort::ConstOpAttr attribute) {
  std::vector<Item> items;
  Ort::ThrowOnError(attribute.GetValueArray(items));
  return items;
}

/// An `AttributeProto`, for any attribute but a graph.
std::string encodeAttribute(Ort::ConstOpAttr attribute) {
  enum : uint8_t { Float = 1, Int, String, TensorKind, Floats = 6, Ints, Strings };
  Writer writer;
  writer.add(AttributeName, attribute.GetName());
  switch (attribute.GetType()) {
  case ORT_OP_ATTR_FLOAT:
    return writer.addFloat(AttributeFloat, readItem<float>(attribute))
        .add(AttributeType, Float)
        .take();
  case ORT_OP_ATTR_INT:
    return writer.add(AttributeInt, readItem<int64_t>(attribute)).add(AttributeType, Int).take();
  case ORT_OP_ATTR_STRING:
    return writer.add(AttributeString, readItem<std::string>(attribute))
        .add(AttributeType, String)
        .take();
  case ORT_OP_ATTR_FLOATS:
    for (float item : readItems<float>(attribute))
      writer.addFloat(AttributeFloats, item);
    return writer.add(AttributeType, Floats).take();
  case ORT_OP_ATTR_INTS:
    for (int64_t item : readItems<int64_t>(attribute))
      writer.add(AttributeInts, item);
    return writer.add(AttributeType, Ints).take();
  case ORT_OP_ATTR_STRINGS:
    for (const std::string &item : readItems<std::string>(attribute))
      writer.add(AttributeStrings, item);
    return writer.add(AttributeType, Strings).take();
  case ORT_OP_ATTR_TENSOR: {
    Ort::Value value;
    Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
    Tensor tensor = readTensor(value.GetConst());
    return writer.add(AttributeTensor, encodeTensor("", tensor.type, tensor.data))
        .add(AttributeType, TensorKind)
        .take();
  }
  default:
    throw std::runtime_error("a plugin cannot read its attribute " + attribute.GetName());
  }
}

class GraphReader {
public:
  explicit GraphReader(Overrides &overrides) : overrides(overrides) {}

  Graph read(Ort::ConstGraph source, const std::vector<Ort::ConstNode> &nodes) {
    graph.opsets = readOpsets(source);
    graph.isNested = source.GetParentNode() != nullptr;
    for (Ort::ConstNode node : nodes)
      readNode(node);
    for (Ort::ConstValueInfo output : source.GetOutputs())
      graph.values[findValue(output)].isGraphOutput = true;
    return std::move(graph);
  }

private:
  void readNode(Ort::ConstNode source) {
    size_t index = graph.nodes.size();
    Node node;
    node.name = claimName(source);
    node.op = {source.GetDomain(), source.GetOperatorType()};
    node.allOps = collectOps(source);
    node.hasSubgraphs = !source.GetSubgraphs().empty();
    std::vector<Ort::ConstValueInfo> inputs = listValuesRead(source);
    for (Ort::ConstValueInfo input : inputs) {
      node.inputs.push_back(findValue(input));
      graph.values[node.inputs.back()].readers.push_back(index);
    }
    for (Ort::ConstValueInfo output : source.GetOutputs()) {
      if (!output)
        continue;
      node.outputs.push_back(findValue(output));
      graph.values[node.outputs.back()].producer = index;
    }
    try {
      node.proto = encodeNode(source, node.name);
      for (Ort::ConstValueInfo input : inputs)
        readIfConstant(input);
    } catch (const std::exception &error) {
      node.obstacle = error.what();
    }
    graph.nodes.push_back(std::move(node));
  }

  size_t findValue(Ort::ConstValueInfo info) {
    auto [found, isNew] = valuesByName.try_emplace(info.GetName(), graph.values.size());
    if (isNew) {
      Value &value = graph.values.emplace_back();
      value.name = found->first;
      if (Ort::ConstTypeInfo type = findType(info); type && type.GetONNXType() == ONNX_TYPE_TENSOR)
        value.type = readTensorType(type.GetTensorTypeAndShapeInfo());
    }
    return found->second;
  }

  void readIfConstant(Ort::ConstValueInfo info) {
    Value &value = graph.values[findValue(info)];
    if (value.constant || !info.IsConstantInitializer())
      return;
    Tensor tensor = readInitializer(info);
    value.type = std::move(tensor.type);
    value.constant = tensor.data;
  }

  Tensor readInitializer(Ort::ConstValueInfo info) {
    if (overrides.contains(info.GetName()))
      throw std::runtime_error("the session's options replace " + text::quote(info.GetName()));
    Ort::ConstValue value;
    Ort::ThrowOnError(info.GetInitializer(value));
    return readTensor(value);
  }

  /// Gives a node a unique name, by which the compiler's errors then lead back to it.
  std::string claimName(Ort::ConstNode node) {
    std::string name = node.GetName();
    if (name.empty())
      name = node.GetOperatorType();
    while (!graph.owners.try_emplace(name, graph.nodes.size()).second)
      name += "#" + std::to_string(graph.owners.size());
    return name;
  }

  /// Throws for a node that must stay with ONNX Runtime.
  std::string encodeNode(Ort::ConstNode node, const std::string &name) {
    if (std::string provider = node.GetEpName(); !provider.empty())
      throw std::runtime_error(provider + " has claimed it");
    Writer writer;
    for (Ort::ConstValueInfo input : node.GetInputs())
      writer.add(NodeInput, input ? input.GetName() : "");
    for (Ort::ConstValueInfo output : node.GetOutputs())
      writer.add(NodeOutput, output ? output.GetName() : "");
    writer.add(NodeName, name)
        .add(NodeOp, node.GetOperatorType())
        .add(NodeDomain, node.GetDomain());

    std::map<std::string, Ort::ConstGraph> subgraphs;
    for (const Ort::AttrNameSubgraph &subgraph : node.GetSubgraphs())
      subgraphs[subgraph.attr_name] = subgraph.sub_graph;
    for (Ort::ConstOpAttr attribute : sortByName(node.GetAttributes())) {
      std::string key = attribute.GetName();
      if (key == "seed")
        throw std::runtime_error("its seed asks for ONNX Runtime's own random numbers");
      constexpr int graphKind = 5;
      writer.add(NodeAttribute, subgraphs.contains(key)
                                    ? Writer()
                                          .add(AttributeName, key)
                                          .add(AttributeGraph, encodeSubgraph(subgraphs[key]))
                                          .add(AttributeType, graphKind)
                                          .take()
                                    : encodeAttribute(attribute));
    }
    return writer.take();
  }

  std::string encodeSubgraph(Ort::ConstGraph subgraph) {
    Writer writer;
    writer.add(GraphName, "subgraph");
    for (Ort::ConstNode node : sortNodes(subgraph))
      writer.add(GraphNode, encodeNode(node, claimName(node)));
    for (Ort::ConstValueInfo initializer : sortByName(subgraph.GetInitializers())) {
      Tensor tensor = readInitializer(initializer);
      writer.add(GraphInitializer, encodeTensor(initializer.GetName(), tensor.type, tensor.data));
    }
    for (Ort::ConstValueInfo input : subgraph.GetInputs())
      if (!input.IsConstantInitializer())
        writer.add(GraphInput, encodeValueInfo(input.GetName(), encodeAnyType(findType(input))));
    for (Ort::ConstValueInfo output : subgraph.GetOutputs())
      writer.add(GraphOutput, encodeValueInfo(output.GetName(), encodeAnyType(findType(output))));
    return writer.take();
  }

  Overrides &overrides;
  Graph graph;
  std::unordered_map<std::string, size_t> valuesByName;
};

} // namespace

std::vector<Ort::ConstNode> sortNodes(Ort::ConstGraph graph) {
  // The IDs follow the file, and the nodes that optimisers made come last. A depth-first search
  // from each node in turn puts those just before their first readers.
  std::vector<Ort::ConstNode> stack = graph.GetNodes(), sorted;
  std::ranges::sort(stack, std::greater(), [](Ort::ConstNode node) { return node.GetId(); });
  std::unordered_map<std::string, Ort::ConstNode> producers;
  for (Ort::ConstNode node : stack)
    for (Ort::ConstValueInfo output : node.GetOutputs())
      if (output)
        producers[output.GetName()] = node;

  std::set<size_t> opened, closed;
  while (!stack.empty()) {
    Ort::ConstNode node = stack.back();
    if (opened.insert(node.GetId()).second) {
      std::vector<Ort::ConstValueInfo> inputs = listValuesRead(node);
      for (auto input = inputs.rbegin(); input != inputs.rend(); ++input)
        if (auto found = producers.find(input->GetName()); found != producers.end())
          stack.push_back(found->second);
      continue;
    }
    if (closed.insert(node.GetId()).second)
      sorted.push_back(node);
    stack.pop_back();
  }
  return sorted;
}

Graph readGraph(Ort::ConstGraph graph, const std::vector<Ort::ConstNode> &nodes,
                Overrides &overrides) {
  return GraphReader(overrides).read(graph, nodes);
}

Opsets readOpsets(Ort::ConstGraph graph) {
  Opsets opsets;
  for (const Ort::OperatorSet &opset : graph.GetOperatorSets())
    opsets[opset.domain] = opset.version;
  return opsets;
}

std::set<Op> collectOps(Ort::ConstNode node) {
  std::set<Op> ops = {{node.GetDomain(), node.GetOperatorType()}};
  for (const Ort::AttrNameSubgraph &subgraph : node.GetSubgraphs())
    for (Ort::ConstNode inner : subgraph.sub_graph.GetNodes())
      ops.merge(collectOps(inner));
  return ops;
}

} // namespace dropforge::plugin
