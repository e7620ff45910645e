#include "lib/Onnx/Training/ExportOnnx.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/OnnxFile.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {
namespace {

/// An initializer with more elements is left out of the outline.
constexpr int64_t largestInOutline = 1024;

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
    if (std::optional<StringRef> buffer = findUpdatedBuffer(node))
      return keep(makeIdentity(buffer->str(), node.output(0)));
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

/// Lists the file's initializers by name: the constants that are needed, and the defaults of
/// optional inputs.
std::map<std::string, HostTensor> listInitializers(const LoadedModel &model,
                                                   function_ref<bool(StringRef)> isNeeded) {
  std::map<std::string, HostTensor> initializers;
  for (const auto &[name, value] : model.signature.constants)
    if (isNeeded(name))
      initializers.emplace(name, value);
  for (const ModelInput &input : model.signature.inputs)
    if (input.defaultValue)
      initializers.emplace(input.name, *input.defaultValue);
  return initializers;
}

void declareInput(onnx::GraphProto &graph, const std::string &name, const HostTensor &value) {
  onnx::ValueInfoProto &input = *graph.add_input();
  input.set_name(name);
  onnx::TypeProto::Tensor &type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(int(getOnnxNumber(value.getElementType())));
  onnx::TensorShapeProto &shape = *type.mutable_shape();
  for (int64_t size : value.getShape())
    shape.add_dim()->set_dim_value(size);
}

void addInitializer(onnx::GraphProto &graph, const std::string &name, const HostTensor &value) {
  onnx::TensorProto &proto = *graph.add_initializer();
  proto.set_name(name);
  proto.set_data_type(int(getOnnxNumber(value.getElementType())));
  proto.mutable_dims()->Add(value.getShape().begin(), value.getShape().end());
  HostTensor packed = packBits(value);
  proto.set_raw_data(packed.getBytes().data(), packed.getBytes().size());
}

} // namespace

void hoistConstantNodes(LoadedModel &model) {
  llvm::erase_if(*model.proto.mutable_graph()->mutable_node(), [&](onnx::NodeProto &node) {
    if (!isOnnxOp(node, "Constant") || node.attribute_size() != 1 || node.output_size() != 1 ||
        !node.attribute(0).has_t() || model.signature.constants.contains(node.output(0)))
      return false;
    onnx::TensorProto &tensor = *node.mutable_attribute(0)->mutable_t();
    if (tensor.dims_size() == 0 || (tensor.dims_size() == 1 && tensor.dims(0) <= largestInOutline))
      return false;
    model.signature.constants.try_emplace(
        node.output(0),
        withTensorName("constant", node.output(0), [&] { return model.tensors.take(tensor); }));
    return true;
  });
}

OnnxExport::OnnxExport(LoadedModel &model, const MaskDropouts &maskDropouts,
                       const llvm::StringSet<> &leftOut) {
  NodeRewriter rewriter(model, model.proto.graph(), maskDropouts);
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
  auto isNeeded = [&](StringRef name) {
    return rewriter.liveness.isLive(name) || inputs.contains(name) || leftOut.contains(name);
  };
  for (const auto &[name, value] : listInitializers(model, isNeeded)) {
    if (file.ir_version() <= 3 && !inputs.contains(name))
      declareInput(graph, name, value);
    if (model.variables.kinds.contains(name))
      continue;
    // The descriptor has a weight's name as a C string.
    if ((value.getElementCount() > largestInOutline && !StringRef(name).contains('\0')) ||
        leftOut.contains(name))
      frozen.emplace_back(name, value);
    else
      addInitializer(graph, name, value);
  }
  if (file.ByteSizeLong() + graph.ByteSizeLong() < largestOnnxFile)
    outline = makeOnnxOutline(file.SerializeAsString(), graph.SerializeAsString());
}

} // namespace dropforge
