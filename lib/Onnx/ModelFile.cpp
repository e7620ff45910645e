#include "lib/Onnx/ModelFile.h"

#include "lib/Onnx/Refusal.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <queue>

namespace dropforge {
namespace {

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

int getOpset(const onnx::ModelProto &model) {
  int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  for (const onnx::OperatorSetIdProto &opset : model.opset_import()) {
    if (!isDefaultDomain(opset.domain()))
      continue;
    if (opset.version() < 1 || opset.version() > newest)
      refuse("the model uses opset {0}, but the newest supported is {1}", opset.version(), newest);
    return int(opset.version());
  }
  if (model.opset_import().empty())
    refuse("the model names no opset; it may be truncated");
  return newest;
}

StringRef getName(const onnx::NodeProto &node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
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
    for (const std::string &input : graph.node(position).input())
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
