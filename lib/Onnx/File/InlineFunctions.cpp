#include "lib/Onnx/File/InlineFunctions.h"

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Refusal.h"

#include <onnx/shape_inference/attribute_binder.h>

namespace dropforge {
namespace {

/// Renames the tensors of a function's body for one call. The function's inputs take the names of
/// the call's inputs, and all other names get a prefix that is unique to the call.
struct Renamer {
  void rename(std::string &name) const {
    name = actual.contains(name) ? actual.lookup(name) : prefix.str() + name;
  }

  void rename(onnx::NodeProto &node) const {
    for (auto *names : {node.mutable_input(), node.mutable_output()})
      for (std::string &name : *names)
        rename(name);
    for (onnx::AttributeProto &attribute : *node.mutable_attribute())
      if (attribute.has_g())
        Renamer(*this).renameSubgraph(*attribute.mutable_g());
  }

  /// Renames a subgraph, on a copy of the renamer: the subgraph's inputs and initializers shadow
  /// any input of the function that has the same name.
  void renameSubgraph(onnx::GraphProto &graph) {
    auto define = [&](std::string &name) {
      actual.erase(name);
      rename(name);
    };
    for (onnx::ValueInfoProto &input : *graph.mutable_input())
      define(*input.mutable_name());
    for (onnx::TensorProto &initializer : *graph.mutable_initializer())
      define(*initializer.mutable_name());
    for (onnx::NodeProto &node : *graph.mutable_node())
      rename(node);
    for (onnx::ValueInfoProto &output : *graph.mutable_output())
      rename(*output.mutable_name());
  }

  StringRef prefix;
  /// The call's name for each input of the function. The empty name marks an omitted input, and
  /// stays empty.
  llvm::StringMap<std::string> actual = {{"", ""}};
};

/// Inlines a model's local functions, and the functions that they call.
class Inliner {
public:
  Inliner(const onnx::ModelProto &model, Opsets &opsets) : opsets(opsets) {
    for (const onnx::FunctionProto &function : model.functions())
      functions[{function.domain(), function.name(), function.overload()}] = &function;
  }

  void inlineCalls(onnx::GraphProto &graph, int depth) {
    onnx::GraphProto original;
    original.mutable_node()->Swap(graph.mutable_node());
    appendNodes(original, graph, depth);
  }

private:
  void appendNodes(onnx::GraphProto &from, onnx::GraphProto &to, int depth) {
    constexpr int deepestCall = 64;
    for (onnx::NodeProto &node : *from.mutable_node()) {
      auto found = functions.find({node.domain(), node.op_type(), node.overload()});
      if (found == functions.end()) {
        for (onnx::AttributeProto &attribute : *node.mutable_attribute())
          if (attribute.has_g())
            inlineCalls(*attribute.mutable_g(), depth + 1);
        *to.add_node() = std::move(node);
        continue;
      }
      if (depth >= deepestCall)
        refuse(DiagnosticCode::LimitExceeded,
               "the function {0} is recursive, or is nested more than {1} deep",
               quote(node.op_type()), deepestCall);
      onnx::GraphProto body = instantiateFunction(
          *found->second, node, formatv("{0}#{1}/", node.op_type(), ++calls).str());
      adoptNodes(body, *found->second);
      appendNodes(body, to, depth + 1);
    }
  }

  /// Checks the `body` of a call of `function`, whose nodes are about to be read with the model's
  /// opsets in place of the function's own. ONNX requires both to select the same version of each
  /// op.
  void adoptNodes(const onnx::GraphProto &body, const onnx::FunctionProto &function) {
    Opsets own(function);
    opsets.addMissing(own);
    forEachNode(body, [&](const onnx::NodeProto &node) {
      if (++nodes > mostExpandedNodes)
        refuse(DiagnosticCode::LimitExceeded, "the model's functions expand to more than {0} nodes",
               mostExpandedNodes);
      std::optional<int64_t> inFunction = own.find(node.domain()),
                             inModel = opsets.find(node.domain());
      // Identity means the same in every opset, and the inliner adds those nodes itself.
      if (!inFunction || inFunction == inModel || isOnnxOp(node, "Identity"))
        return;
      const OpRegistry &registry = OpRegistry::get();
      if (registry.findSchema(node, *inFunction) != registry.findSchema(node, *inModel))
        refuse(DiagnosticCode::UnsupportedOpset,
               "the function {0} uses {1} of opset {2}, which differs from that of the model's {3}",
               quote(function.name()), printable(node.op_type()), *inFunction, *inModel);
    });
  }

  Opsets &opsets;
  /// By domain, name and overload.
  std::map<std::array<StringRef, 3>, const onnx::FunctionProto *> functions;
  int64_t calls = 0, nodes = 0;
};

} // namespace

onnx::GraphProto instantiateFunction(onnx::FunctionProto function, const onnx::NodeProto &call,
                                     StringRef prefix) {
  if (call.input_size() > function.input_size() || call.output_size() > function.output_size())
    refuse("node {0} has more inputs or outputs than the function {1}", quote(getName(call)),
           quote(call.op_type()));
  Renamer names = {prefix};
  for (auto [position, name] : llvm::enumerate(function.input()))
    names.actual[name] = int(position) < call.input_size() ? call.input(int(position)) : "";
  for (onnx::NodeProto &node : *function.mutable_node()) {
    names.rename(node);
    if (!node.name().empty())
      node.set_name(prefix.str() + node.name());
  }

  // Attributes are bound after the renaming, since a subgraph that the call passes as an attribute
  // refers to the caller's names. The call's attributes override the function's defaults.
  onnx::internal::AttributeMap attributes;
  for (const auto *list : {&function.attribute_proto(), &call.attribute()})
    for (const onnx::AttributeProto &attribute : *list)
      attributes[attribute.name()] = &attribute;
  onnx::internal::AttributeBinder(attributes).VisitFunction(&function);

  onnx::GraphProto body;
  body.mutable_node()->Swap(function.mutable_node());
  // Outputs are bound by Identity nodes and not by renaming, since a function may return one of its
  // inputs, or one tensor twice.
  for (auto [formal, output] : llvm::zip(*function.mutable_output(), call.output()))
    if (!output.empty()) {
      names.rename(formal);
      *body.add_node() = makeIdentity(formal, output);
    }
  return body;
}

void inlineLocalFunctions(onnx::ModelProto &model, Opsets &opsets) {
  if (model.functions().empty())
    return;
  Inliner(model, opsets).inlineCalls(*model.mutable_graph(), 0);
  model.clear_functions();
  opsets.addImportsTo(model);
}

} // namespace dropforge
