#include "lib/Onnx/Training/ExportOnnx.h"

#include "lib/Onnx/File/ModelFile.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/LEB128.h"

namespace dropforge {
namespace {

void setAttribute(onnx::NodeProto &node, StringRef name, int64_t value) {
  auto found =
      llvm::find_if(*node.mutable_attribute(), [&](auto &own) { return own.name() == name; });
  onnx::AttributeProto &attribute =
      found == node.attribute().end() ? *node.add_attribute() : *found;
  attribute.set_name(name.str());
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

/// Keeps the nodes that the outputs need, as inference runs them. Readers come first.
class NodeRewriter {
public:
  NodeRewriter(LoadedModel &model, const onnx::GraphProto &graph, const MaskDropouts &maskDropouts)
      : model(model), maskDropouts(maskDropouts) {
    for (const onnx::ValueInfoProto &output : graph.output())
      needed.insert(output.name());
    std::vector<const onnx::NodeProto *> sorted = sortNodes(graph);
    for (const onnx::NodeProto *node : llvm::reverse(sorted))
      rewrite(*node);
  }

  void moveNodesTo(onnx::GraphProto &graph) {
    graph.clear_node();
    for (onnx::NodeProto &node : llvm::reverse(nodes))
      *graph.add_node() = std::move(node);
  }

  llvm::StringSet<> needed;

private:
  void rewrite(const onnx::NodeProto &original) {
    onnx::NodeProto node = original;
    if (auto dropped = maskDropouts.find(&original); dropped != maskDropouts.end())
      return keep(makeIdentity(dropped->second, node.output(0)));
    for (auto [attribute, source] : llvm::zip(*node.mutable_attribute(), original.attribute()))
      if (attribute.has_g())
        NodeRewriter(model, source.g(), maskDropouts).moveNodesTo(*attribute.mutable_g());
    if (node.op_type() == "Dropout") {
      if (node.output_size() < 2 || !needed.contains(node.output(1)))
        return keep(makeIdentity(node.input(0), node.output(0)));
      if (node.input_size() > 2)
        node.mutable_input()->RemoveLast();
      if (model.opset < 7)
        setAttribute(node, "is_test", 1);
    }
    if (node.op_type() == "BatchNormalization") {
      for (; node.output_size() > 1; node.mutable_output()->RemoveLast())
        if (int last = node.output_size() - 1; last <= 2)
          keep(makeIdentity(node.input(2 + last), node.output(last)));
      if (model.opset >= 14)
        setAttribute(node, "training_mode", 0);
      else if (model.opset < 7)
        setAttribute(node, "is_test", 1);
    }
    keep(std::move(node));
  }

  void keep(onnx::NodeProto node) {
    if (llvm::none_of(node.output(),
                      [&](auto &name) { return !name.empty() && needed.contains(name); }))
      return;
    needed.insert_range(getNamesRead(node));
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (attribute.has_t())
        embed(*attribute.mutable_t());
      if (attribute.has_g())
        for (onnx::TensorProto &initializer : *attribute.mutable_g()->mutable_initializer())
          embed(initializer);
    }
    nodes.push_back(std::move(node));
  }

  void embed(onnx::TensorProto &proto) {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL)
      return;
    HostTensor tensor = packBits(model.tensors.take(proto));
    proto.clear_data_location();
    proto.clear_external_data();
    proto.set_raw_data(tensor.getBytes().data(), tensor.getBytes().size());
  }

  std::vector<onnx::NodeProto> nodes;
  LoadedModel &model;
  const MaskDropouts &maskDropouts;
};

/// Gives the inputs the sizes that the options fixed, and drops those that became constants.
void rewriteInputs(onnx::GraphProto &graph, const LoadedModel &model) {
  const std::vector<ModelInput> &inputs = model.signature.inputs;
  graph.clear_input();
  for (onnx::ValueInfoProto proto : model.proto.graph().input()) {
    auto input = std::ranges::find(inputs, proto.name(), &ModelInput::name);
    if (input == inputs.end() && model.proto.ir_version() > 3)
      continue;
    if (input != inputs.end() && proto.type().has_tensor_type()) {
      auto &shape = *proto.mutable_type()->mutable_tensor_type()->mutable_shape();
      for (auto [axis, size] : llvm::enumerate(input->type.getShape()))
        if (!ShapedType::isDynamic(size))
          (int(axis) < shape.dim_size() ? shape.mutable_dim(int(axis)) : shape.add_dim())
              ->set_dim_value(size);
    }
    *graph.add_input() = proto;
  }
}

/// What protobuf writes before a field's bytes.
std::string encodeFieldHead(int number, size_t length) {
  constexpr int lengthDelimited = 2;
  std::string head;
  llvm::raw_string_ostream os(head);
  llvm::encodeULEB128(number << 3 | lengthDelimited, os);
  llvm::encodeULEB128(length, os);
  return head;
}

/// An initializer of the graph, whose raw data follows `head`.
struct Initializer {
  Initializer(StringRef name, const HostTensor &value) : name(name), value(packBits(value)) {
    onnx::TensorProto proto;
    proto.set_name(name.str());
    proto.set_data_type(int(getOnnxNumber(value.getElementType())));
    proto.mutable_dims()->Add(value.getShape().begin(), value.getShape().end());
    head = proto.SerializeAsString() +
           encodeFieldHead(onnx::TensorProto::kRawDataFieldNumber, getData().size());
    head.insert(0, encodeFieldHead(onnx::GraphProto::kInitializerFieldNumber, getSize()));
  }

  StringRef getData() const { return {value.getBytes().data(), value.getBytes().size()}; }
  size_t getSize() const { return head.size() + getData().size(); }

  StringRef name;
  HostTensor value;
  std::string head;
};

std::vector<Initializer> listInitializers(const LoadedModel &model,
                                          const llvm::StringSet<> &needed) {
  const Signature &signature = model.signature;
  std::vector<Initializer> initializers;
  for (StringRef name : model.variables.kinds.keys())
    initializers.emplace_back(name, signature.constants.at(name));
  auto names = llvm::to_vector(signature.constants.keys());
  llvm::sort(names);
  for (StringRef name : names)
    if (needed.contains(name) && !model.variables.kinds.contains(name))
      initializers.emplace_back(name, signature.constants.at(name));
  for (const ModelInput &input : signature.inputs)
    if (input.defaultValue)
      initializers.emplace_back(input.name, *input.defaultValue);
  return initializers;
}

} // namespace

InferenceModel::InferenceModel(LoadedModel &model, const MaskDropouts &maskDropouts) {
  NodeRewriter rewriter(model, model.proto.graph(), maskDropouts);
  onnx::ModelProto file = model.proto;
  onnx::GraphProto graph = std::move(*file.mutable_graph());
  file.clear_graph();
  file.clear_training_info();
  graph.clear_initializer();
  graph.clear_value_info();
  rewriter.moveNodesTo(graph);
  rewriteInputs(graph, model);
  for (const onnx::ValueInfoProto &input : graph.input())
    rewriter.needed.insert(input.name());

  std::vector<Initializer> initializers = listInitializers(model, rewriter.needed);
  size_t graphSize = graph.ByteSizeLong();
  for (const Initializer &initializer : initializers)
    graphSize += initializer.getSize();
  std::string head =
      file.SerializeAsString() + encodeFieldHead(onnx::ModelProto::kGraphFieldNumber, graphSize);
  if (head.size() + graphSize > size_t(INT_MAX))
    return;
  bytes = head + graph.SerializeAsString();
  for (const Initializer &initializer : initializers) {
    bytes += initializer.head;
    if (model.variables.kinds.contains(initializer.name))
      holes[initializer.name] = int64_t(bytes.size());
    else
      bytes += initializer.getData();
  }
}

} // namespace dropforge
