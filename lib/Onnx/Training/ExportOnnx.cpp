#include "lib/Onnx/Training/ExportOnnx.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/LEB128.h"

namespace dropforge {
namespace {

/// Sets an integer attribute, and adds it if the node does not have it.
void setAttribute(onnx::NodeProto &node, StringRef name, int64_t value) {
  auto found =
      llvm::find_if(*node.mutable_attribute(), [&](auto &own) { return own.name() == name; });
  onnx::AttributeProto &attribute =
      found == node.attribute().end() ? *node.add_attribute() : *found;
  attribute.set_name(name.str());
  attribute.set_type(onnx::AttributeProto::INT);
  attribute.set_i(value);
}

/// Rewrites a graph's nodes for inference: dropouts become Identity nodes, and BatchNorm uses its
/// running statistics. It walks backwards, so that it knows whether a dropout's mask is read, and
/// drops the nodes that the rewrites leave unused.
class NodeRewriter {
public:
  NodeRewriter(LoadedModel &model, const onnx::GraphProto &graph, const MaskDropouts &maskDropouts)
      : liveness(graph), model(model), maskDropouts(maskDropouts) {
    liveness.walk([&](const onnx::NodeProto &node) { rewrite(node); });
  }

  void moveNodesTo(onnx::GraphProto &graph) {
    graph.clear_node();
    for (onnx::NodeProto &node : llvm::reverse(nodes))
      *graph.add_node() = std::move(node);
  }

  Liveness liveness;

private:
  void rewrite(const onnx::NodeProto &original) {
    std::optional<int64_t> opset = model.opsets.find(onnxDomain);
    onnx::NodeProto node = original;
    if (auto dropped = maskDropouts.find(&original); dropped != maskDropouts.end())
      return keep(makeIdentity(dropped->second, node.output(0)));
    for (auto [attribute, source] : llvm::zip(*node.mutable_attribute(), original.attribute()))
      if (attribute.has_g())
        NodeRewriter(model, source.g(), maskDropouts).moveNodesTo(*attribute.mutable_g());
    if (isOnnxOp(node, "Dropout")) {
      if (node.output_size() < 2 || !liveness.isLive(node.output(1)))
        return keep(makeIdentity(node.input(0), node.output(0)));
      // The mask is read, so the node stays, without its `training_mode`.
      if (node.input_size() > 2)
        node.mutable_input()->RemoveLast();
      if (opset < 7)
        setAttribute(node, "is_test", 1);
    }
    if (isOnnxOp(node, "BatchNormalization")) {
      // Inference has only the first output. The next two are the updated running statistics, which
      // become the unchanged inputs 3 and 4.
      for (; node.output_size() > 1; node.mutable_output()->RemoveLast())
        if (int last = node.output_size() - 1; last <= 2)
          keep(makeIdentity(node.input(2 + last), node.output(last)));
      if (opset >= 14)
        setAttribute(node, "training_mode", 0);
      else if (opset < 7)
        setAttribute(node, "is_test", 1);
    }
    keep(std::move(node));
  }

  /// Adds `node` to the result, unless nothing reads its outputs.
  void keep(onnx::NodeProto node) {
    if (!liveness.hasLiveOutput(node))
      return;
    liveness.keep(node);
    for (onnx::AttributeProto &attribute : *node.mutable_attribute()) {
      if (attribute.has_t())
        embed(*attribute.mutable_t());
      if (attribute.has_g())
        for (onnx::TensorProto &initializer : *attribute.mutable_g()->mutable_initializer())
          embed(initializer);
    }
    nodes.push_back(std::move(node));
  }

  /// Moves a tensor's external data into `proto`, so that the file is self-contained.
  void embed(onnx::TensorProto &proto) {
    if (proto.data_location() != onnx::TensorProto::EXTERNAL)
      return;
    HostTensor tensor = packBits(model.tensors.take(proto));
    proto.clear_data_location();
    proto.clear_external_data();
    proto.set_raw_data(tensor.getBytes().data(), tensor.getBytes().size());
  }

  /// The rewritten nodes, last first.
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

/// Encodes the tag and the length that protobuf writes before the bytes of field `number`.
std::string encodeFieldHeader(int number, size_t length) {
  constexpr int lengthDelimited = 2;
  std::string header;
  llvm::raw_string_ostream os(header);
  llvm::encodeULEB128(number << 3 | lengthDelimited, os);
  llvm::encodeULEB128(length, os);
  return header;
}

/// An entry of the graph's `initializer` field, serialised as `header` followed by the raw data.
/// Protobuf accepts fields in any order, so the data can come last.
struct Initializer {
  Initializer(StringRef name, const HostTensor &value) : name(name), value(packBits(value)) {
    onnx::TensorProto proto;
    proto.set_name(name.str());
    proto.set_data_type(int(getOnnxNumber(value.getElementType())));
    proto.mutable_dims()->Add(value.getShape().begin(), value.getShape().end());
    header = proto.SerializeAsString() +
             encodeFieldHeader(onnx::TensorProto::kRawDataFieldNumber, getData().size());
    header.insert(0, encodeFieldHeader(onnx::GraphProto::kInitializerFieldNumber, getSize()));
  }

  StringRef getData() const { return {value.getBytes().data(), value.getBytes().size()}; }
  size_t getSize() const { return header.size() + getData().size(); }

  StringRef name;
  HostTensor value;
  std::string header;
};

/// Lists the file's initializers: the variables in their own order, then the constants that are
/// read, then the defaults of optional inputs.
std::vector<Initializer> listInitializers(const LoadedModel &model,
                                          function_ref<bool(StringRef)> isRead) {
  const Signature &signature = model.signature;
  std::vector<Initializer> initializers;
  for (StringRef name : model.variables.kinds.keys())
    initializers.emplace_back(name, signature.constants.at(name));
  auto names = llvm::to_vector(signature.constants.keys());
  llvm::sort(names);
  for (StringRef name : names)
    if (isRead(name) && !model.variables.kinds.contains(name))
      initializers.emplace_back(name, signature.constants.at(name));
  for (const ModelInput &input : signature.inputs)
    if (input.defaultValue)
      initializers.emplace_back(input.name, *input.defaultValue);
  return initializers;
}

} // namespace

OnnxExport::OnnxExport(LoadedModel &model, const MaskDropouts &maskDropouts) {
  NodeRewriter rewriter(model, model.proto.graph(), maskDropouts);
  // The model's other fields, the graph and the initializers are serialised apart and concatenated,
  // which protobuf reads as one message.
  onnx::ModelProto file = model.proto;
  onnx::GraphProto graph = std::move(*file.mutable_graph());
  file.clear_graph();
  file.clear_training_info();
  graph.clear_initializer();
  graph.clear_value_info();
  rewriter.moveNodesTo(graph);
  rewriteInputs(graph, model);

  // IR version 3 lists the initializers as inputs too, and each of those needs its value.
  llvm::StringSet<> inputs;
  for (const onnx::ValueInfoProto &input : graph.input())
    inputs.insert(input.name());
  std::vector<Initializer> initializers = listInitializers(model, [&](StringRef name) {
    return rewriter.liveness.isLive(name) || inputs.contains(name);
  });
  size_t graphSize = graph.ByteSizeLong();
  for (const Initializer &initializer : initializers)
    graphSize += initializer.getSize();
  std::string header =
      file.SerializeAsString() + encodeFieldHeader(onnx::ModelProto::kGraphFieldNumber, graphSize);
  if (header.size() + graphSize > size_t(INT_MAX))
    return;
  bytes = header + graph.SerializeAsString();
  for (const Initializer &initializer : initializers) {
    bytes += initializer.header;
    if (model.variables.kinds.contains(initializer.name))
      holes[initializer.name] = int64_t(bytes.size());
    else
      bytes += initializer.getData();
  }
}

} // namespace dropforge
