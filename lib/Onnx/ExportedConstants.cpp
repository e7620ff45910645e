#include "lib/Onnx/ExportedConstants.h"

#include "llvm/Support/Regex.h"

namespace dropforge {

static std::optional<StringRef> findMetadata(const auto &proto, StringRef key) {
  for (const onnx::StringStringEntryProto &entry : proto.metadata_props())
    if (entry.key() == key)
      return entry.value();
  return std::nullopt;
}

/// PyTorch's signature has a line such as `p_fc_bias: PARAMETER target='fc.bias'` for each.
static SmallVector<StringRef> listParameters(StringRef signature) {
  SmallVector<StringRef> names;
  for (StringRef rest : llvm::drop_begin(llvm::split(signature, ": PARAMETER target='")))
    names.push_back(rest.split('\'').first);
  return names;
}

llvm::StringSet<> findExportedConstants(const onnx::GraphProto &graph) {
  llvm::StringSet<> constants;
  // Simplifiers keep the name of a Constant node's output when they make it an initializer.
  llvm::Regex literal("lifted_tensor_[0-9]|/Constant(_[0-9]+)?_output_0$");
  for (const onnx::TensorProto &initializer : graph.initializer())
    if (literal.match(initializer.name()))
      constants.insert(initializer.name());

  SmallVector<StringRef> parameters = listParameters(
      findMetadata(graph, "pkg.torch.export.ExportedProgram.graph_signature").value_or(""));
  for (const onnx::ValueInfoProto &value : graph.value_info()) {
    auto kind = findMetadata(value, "pkg.torch.export.graph_signature.InputSpec.kind");
    auto sources = findMetadata(value, "pkg.onnxscript.optimizer.folded_from");
    if (kind == "BUFFER" || kind == "CONSTANT_TENSOR" ||
        (sources && !parameters.empty() &&
         llvm::none_of(parameters, [&](StringRef name) { return sources->contains(name); })))
      constants.insert(value.name());
  }
  return constants;
}

} // namespace dropforge
