#include "lib/Onnx/ModelFile.h"

#include "lib/Onnx/Refusal.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <queue>

namespace dropforge {
namespace {

int getNewestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

/// Explains bytes that are not a model.
const char *diagnose(StringRef contents) {
  if (contents.starts_with("version https://git-lfs"))
    return "this is a Git LFS pointer, not a model; fetch the model with 'git lfs pull'";
  if (contents.starts_with("\x1f\x8b"))
    return "this is a gzip archive, not a model; decompress it first";
  if (contents.starts_with("PK\x03\x04"))
    return "this is a zip archive, such as a PyTorch checkpoint; export the model to ONNX first";
  if (contents.starts_with("\177ELF"))
    return "this is a program or a compiled module, not an ONNX model";
  if (contents.ltrim().starts_with_insensitive("<!doctype") ||
      contents.ltrim().starts_with_insensitive("<html"))
    return "this is a web page, not a model; download the file that it links to";
  // Every ONNX writer starts with the field `ir_version`.
  if (contents.starts_with("\x08"))
    return "the ONNX model is truncated or corrupt, or nests its graphs too deeply";
  return "this is not an ONNX model, or it is corrupt";
}

} // namespace

onnx::ModelProto parseModel(StringRef contents, OnnxSyntax syntax) {
  if (contents.empty())
    refuse("the file is empty");
  if (contents.size() > size_t(INT_MAX))
    refuse("an ONNX file holds at most 2 GiB, but this has {0} bytes; save the weights as "
           "external data",
           contents.size());
  onnx::ModelProto model;
  if (syntax == OnnxSyntax::Text) {
    if (auto status = onnx::OnnxParser::Parse(model, contents.str().c_str()); !status.IsOK())
      refuse("{0}", status.ErrorMessage());
  } else if (!model.ParseFromArray(contents.data(), int(contents.size())) || !model.has_graph()) {
    refuse("{0}", diagnose(contents));
  }
  return model;
}

std::optional<int> findOpset(const OpsetImports &imports) {
  for (const onnx::OperatorSetIdProto &opset : imports) {
    if (!isDefaultDomain(opset.domain()))
      continue;
    if (opset.version() < 1 || opset.version() > getNewestOpset())
      refuse("the model uses opset {0}, but the newest supported is {1}", opset.version(),
             getNewestOpset());
    return int(opset.version());
  }
  return std::nullopt;
}

int getOpset(const onnx::ModelProto &model) {
  if (std::optional<int> opset = findOpset(model.opset_import()))
    return *opset;
  if (model.opset_import().empty())
    refuse("the model names no opset; it may be truncated");
  // A model that only calls its own functions need not name the default domain.
  for (const onnx::FunctionProto &function : model.functions())
    if (std::optional<int> opset = findOpset(function.opset_import()))
      return *opset;
  return getNewestOpset();
}

StringRef getName(const onnx::NodeProto &node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

onnx::NodeProto makeIdentity(const std::string &input, const std::string &output) {
  onnx::NodeProto node;
  node.set_op_type("Identity");
  node.add_input(input);
  node.add_output(output);
  return node;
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

} // namespace dropforge
