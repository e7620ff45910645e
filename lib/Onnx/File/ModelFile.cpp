#include "lib/Onnx/File/ModelFile.h"

#include "lib/Onnx/Refusal.h"
#include "lib/Support/FileKinds.h"
#include "llvm/Support/DataExtractor.h"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <queue>

namespace dropforge {
namespace {

int getNewestOpset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

/// Protobuf's parser follows 100 messages, and each graph is three below its parent.
constexpr int deepestGraph = 30;

void checkNesting(const onnx::GraphProto &graph, int depth) {
  for (const onnx::NodeProto &node : graph.node())
    for (const onnx::GraphProto *subgraph : getSubgraphs(node)) {
      if (depth == deepestGraph)
        refuse(DiagnosticCode::LimitExceeded,
               "node {0} nests graphs more than {1} deep, which is the limit", quote(getName(node)),
               deepestGraph);
      checkNesting(*subgraph, depth + 1);
    }
}

/// The text's parser recurses once for each bracket, with no limit of its own.
void checkBrackets(StringRef text) {
  constexpr int deepestBracket = 8 * deepestGraph;
  int depth = 0;
  for (char c : text) {
    depth = std::max(0, depth + StringRef("({[<").contains(c) - StringRef(")}]>").contains(c));
    if (depth > deepestBracket)
      refuse(DiagnosticCode::LimitExceeded,
             "the text nests more than {0} brackets, which is the limit", deepestBracket);
  }
}

/// Where a field ends that runs past the end of the file.
std::optional<uint64_t> findCutField(StringRef contents) {
  constexpr uint64_t integer = 0, lengthDelimited = 2;
  llvm::DataExtractor data(contents, /*IsLittleEndian=*/true, /*AddressSize=*/0);
  for (uint64_t offset = 0; offset < contents.size();) {
    uint64_t kind = data.getULEB128(&offset) % 8, start = offset, value = data.getULEB128(&offset);
    if (offset == start)
      return contents.size() - start < sizeof(uint32_t) ? std::optional(contents.size() + 1)
                                                        : std::nullopt;
    if (kind != integer && (kind != lengthDelimited || value > INT_MAX))
      return std::nullopt;
    offset += kind == lengthDelimited ? value : 0;
    if (offset > contents.size())
      return offset;
  }
  return std::nullopt;
}

/// Explains bytes that are not a model.
[[noreturn]] void refuseContents(StringRef contents) {
  if (isSafetensors(contents))
    refuse("this is a safetensors file of weights, not a model; export the model to ONNX, and then "
           "{0} can apply this file",
           OptionId::weights);
  if (std::optional<FileKind> kind = guessFileKind(contents))
    refuse("this is {0}, not a model; {1}", kind->name, kind->adviceForModel);
  // Every ONNX writer starts with the field `ir_version`.
  if (!contents.starts_with("\x08"))
    refuse("this is not an ONNX model, or it is corrupt");
  if (onnx::TensorProto tensor;
      tensor.ParseFromArray(contents.data(), int(contents.size())) && tensor.has_raw_data())
    refuse("this is one ONNX tensor, not a model; dropforge-run reads those as inputs");
  if (std::optional<uint64_t> needed = findCutField(contents))
    refuse("the ONNX model is truncated: it has {0} bytes, and needs at least {1}; download or "
           "export it again",
           contents.size(), *needed);
  refuse("the ONNX model is corrupt, or nests its graphs more than {0} deep, which is the limit",
         deepestGraph);
}

} // namespace

onnx::ModelProto parseModel(StringRef contents, OnnxSyntax syntax) {
  if (contents.empty())
    refuse("the file is empty");
  if (contents.size() > size_t(INT_MAX))
    refuse(DiagnosticCode::LimitExceeded,
           "an ONNX file holds at most 2 GiB, but this has {0} bytes; save the weights as "
           "external data",
           contents.size());
  onnx::ModelProto model;
  if (syntax == OnnxSyntax::Text) {
    checkBrackets(contents);
    if (auto status = onnx::OnnxParser::Parse(model, contents.str().c_str()); !status.IsOK())
      refuse("{0}", status.ErrorMessage());
  } else if (!model.ParseFromArray(contents.data(), int(contents.size())) || !model.has_graph()) {
    refuseContents(contents);
  }
  checkNesting(model.graph(), 0);
  return model;
}

std::optional<int> findOpset(const OpsetImports &imports) {
  for (const onnx::OperatorSetIdProto &opset : imports) {
    if (!isDefaultDomain(opset.domain()))
      continue;
    if (opset.version() < 1 || opset.version() > getNewestOpset())
      refuse(DiagnosticCode::UnsupportedOp,
             "the model uses opset {0}, but the newest supported is {1}", opset.version(),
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
