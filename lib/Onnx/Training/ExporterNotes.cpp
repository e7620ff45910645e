#include "lib/Onnx/Training/ExporterNotes.h"

#include "llvm/Support/Regex.h"

namespace dropforge {

/// Returns the names of the tensors of one `kind` in PyTorch's graph signature, which has a line
/// such as `p_fc_bias: PARAMETER target='fc.bias'` for each.
static SmallVector<StringRef> listTargets(const onnx::GraphProto &graph, StringRef kind) {
  StringRef signature =
      findMetadata(graph, "pkg.torch.export.ExportedProgram.graph_signature").value_or("");
  std::string separator = (": " + kind + " target='").str();
  SmallVector<StringRef> names;
  for (StringRef rest : llvm::drop_begin(llvm::split(signature, separator)))
    names.push_back(rest.split('\'').first);
  return names;
}

ExporterNotes::ExporterNotes(const onnx::GraphProto &graph) {
  parameters.insert_range(listTargets(graph, "PARAMETER"));
  buffers.insert_range(listTargets(graph, "BUFFER"));
  // A literal is named `lifted_tensor_N` by `torch.export`. The legacy exporter writes a Constant
  // node, and a simplifier that makes it an initializer keeps the name of the node's output.
  llvm::Regex literal("lifted_tensor_[0-9]|/Constant(_[0-9]+)?_output_0$");
  llvm::StringSet<> present;
  for (const onnx::TensorProto &initializer : graph.initializer()) {
    StringRef name = present.insert(initializer.name()).first->getKey();
    bool isNumber =
        initializer.dims_size() == 0 && !parameters.empty() && !parameters.contains(name);
    if (isNumber || literal.match(name))
      constants.insert(name);
  }
  auto isLost = [&](StringRef name) {
    return !present.contains(name) && !name.ends_with("num_batches_tracked");
  };
  hasLostTensors = llvm::any_of(parameters.keys(), isLost) || llvm::any_of(buffers.keys(), isLost);

  auto isParameter = [&](StringRef name) { return parameters.contains(name); };
  for (const onnx::ValueInfoProto &value : graph.value_info()) {
    auto kind = findMetadata(value, "pkg.torch.export.graph_signature.InputSpec.kind");
    // The value is a Python list of names, such as `['fc.weight', 'val_3']`.
    auto sources = findMetadata(value, "pkg.onnxscript.optimizer.folded_from");
    if (kind == "BUFFER" || kind == "CONSTANT_TENSOR" ||
        (sources && !parameters.empty() && llvm::none_of(llvm::split(*sources, '\''), isParameter)))
      constants.insert(value.name());
  }
}

} // namespace dropforge
