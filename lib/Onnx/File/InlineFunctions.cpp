#include "lib/Onnx/File/InlineFunctions.h"

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/File/ModelFile.h"
#include "lib/Onnx/Refusal.h"

#include <onnx/defs/schema.h>
#include <onnx/shape_inference/attribute_binder.h>

namespace dropforge {
namespace {

/// A function's inputs take the names of the call's, and its other names get a prefix.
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
        Renamer(*this).enter(*attribute.mutable_g());
  }

  /// What a subgraph defines hides an input of the same name.
  void enter(onnx::GraphProto &graph) {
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
  llvm::StringMap<std::string> actual = {{"", ""}};
};

class Inliner {
public:
  Inliner(const onnx::ModelProto &model, int opset) : opset(opset) {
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
      onnx::GraphProto body =
          instantiate(*found->second, node, formatv("{0}#{1}/", node.op_type(), ++calls).str());
      forEachNode(body, [&](const onnx::NodeProto &inner) { admit(inner, *found->second); });
      appendNodes(body, to, depth + 1);
    }
  }

  void admit(const onnx::NodeProto &node, const onnx::FunctionProto &function) {
    if (++nodes > mostExpandedNodes)
      refuse(DiagnosticCode::LimitExceeded, "the model's functions expand to more than {0} nodes",
             mostExpandedNodes);
    int own = findOpset(function.opset_import()).value_or(opset);
    if (isDefaultDomain(node.domain()) && node.op_type() != "Identity" &&
        onnx::OpSchemaRegistry::Schema(node.op_type(), own) !=
            onnx::OpSchemaRegistry::Schema(node.op_type(), opset))
      refuse("the function {0} uses {1} of opset {2}, which differs from that of the model's {3}",
             quote(function.name()), printable(node.op_type()), own, opset);
  }

  int opset;
  std::map<std::array<StringRef, 3>, const onnx::FunctionProto *> functions;
  int64_t calls = 0, nodes = 0;
};

} // namespace

onnx::GraphProto instantiate(onnx::FunctionProto function, const onnx::NodeProto &call,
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

  // A graph that is passed as an attribute keeps the caller's names, so this comes second.
  onnx::internal::AttributeMap attributes;
  for (const auto *list : {&function.attribute_proto(), &call.attribute()})
    for (const onnx::AttributeProto &attribute : *list)
      attributes[attribute.name()] = &attribute;
  onnx::internal::AttributeBinder(attributes).VisitFunction(&function);

  onnx::GraphProto body;
  body.mutable_node()->Swap(function.mutable_node());
  for (auto [formal, output] : llvm::zip(*function.mutable_output(), call.output()))
    if (!output.empty()) {
      names.rename(formal);
      *body.add_node() = makeIdentity(formal, output);
    }
  return body;
}

void inlineLocalFunctions(onnx::ModelProto &model, int opset) {
  if (model.functions().empty())
    return;
  Inliner(model, opset).inlineCalls(*model.mutable_graph(), 0);
  model.clear_functions();
  if (!findOpset(model.opset_import()))
    model.add_opset_import()->set_version(opset);
}

} // namespace dropforge
