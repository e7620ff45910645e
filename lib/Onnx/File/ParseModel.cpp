#include "lib/Onnx/File/ParseModel.h"

#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/FileKinds.h"
#include "llvm/Support/DataExtractor.h"

#include <onnx/defs/parser.h>

namespace dropforge {
namespace {

/// The limit on nested subgraphs. Protobuf's parser follows 100 nested messages, and a subgraph is
/// three below its parent: node, attribute and graph.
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

/// Refuses text that would overflow the stack of ONNX's parser, which recurses for each bracket and
/// has no limit of its own.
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

/// Scans the top-level protobuf fields of `contents`. If one runs past the end of the file, returns
/// the length that the file would need. Returns nothing if the bytes are complete, or malformed.
std::optional<uint64_t> findTruncatedField(StringRef contents) {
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

/// Refuses bytes that did not parse as a model, with the most helpful explanation that fits.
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
  if (std::optional<uint64_t> needed = findTruncatedField(contents))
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

} // namespace dropforge
