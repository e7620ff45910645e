#include "lib/Onnx/File/Opsets.h"

#include "lib/Onnx/Refusal.h"

#include <onnx/defs/schema.h>

namespace dropforge {

int64_t getNewestOpset(StringRef domain) {
  const auto &ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  auto found = ranges.find(domain.str());
  return found == ranges.end() ? 0 : found->second.second;
}

Opsets::Opsets(const onnx::ModelProto &model) {
  if (model.opset_import().empty())
    refuse("the model names no opset; it may be truncated");
  read(model.opset_import());
  // A model whose graph only calls its own functions need not import the default domain.
  for (const onnx::FunctionProto &function : model.functions())
    if (!find(onnxDomain))
      addMissing(Opsets(function));
  versions.try_emplace(onnxDomain.str(), getNewestOpset(onnxDomain));
}

void Opsets::read(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto> &imports) {
  for (const onnx::OperatorSetIdProto &entry : imports)
    versions.try_emplace(normalizeDomain(entry.domain()).str(), entry.version());
  // Exporters import other domains without using them, so those are checked node by node.
  int64_t newest = getNewestOpset(onnxDomain);
  if (std::optional<int64_t> opset = find(onnxDomain); opset && (*opset < 1 || *opset > newest))
    refuse(DiagnosticCode::UnsupportedOpset,
           "the model uses opset {0}, but the newest supported is {1}", *opset, newest);
}

std::optional<int64_t> Opsets::find(StringRef domain) const {
  auto found = versions.find(std::string_view(normalizeDomain(domain)));
  return found == versions.end() ? std::nullopt : std::optional(found->second);
}

void Opsets::addImportsTo(onnx::ModelProto &model) const {
  for (const auto &[domain, version] : versions) {
    if (llvm::any_of(model.opset_import(), [&](const onnx::OperatorSetIdProto &entry) {
          return normalizeDomain(entry.domain()) == domain;
        }))
      continue;
    onnx::OperatorSetIdProto &entry = *model.add_opset_import();
    entry.set_domain(domain);
    entry.set_version(version);
  }
}

} // namespace dropforge
