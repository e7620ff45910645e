#include "lib/Onnx/Refusal.h"

namespace dropforge {

static std::string joinParts(ArrayRef<Refusal::Part> parts) {
  std::string text;
  auto append = llvm::makeVisitor([&](const std::string &plain) { text += plain; },
                                  [&](const OptionSetting &set) { text += spellAsField(set); });
  for (const Refusal::Part &part : parts)
    std::visit(append, part);
  return text;
}

/// An exception of another type comes from the ONNX library, or from reading a file of weights.
static Refusal toRefusal(const std::exception &error) {
  if (const auto *refusal = dynamic_cast<const Refusal *>(&error))
    return *refusal;
  if (dynamic_cast<const std::bad_alloc *>(&error))
    return {DiagnosticCode::OutOfMemory, {std::string("out of memory")}};
  return {DiagnosticCode::InvalidModel, {std::string(error.what())}};
}

Refusal::Refusal(DiagnosticCode code, std::vector<Part> parts)
    : runtime_error(joinParts(parts)), code(code), parts(std::move(parts)) {}

void emitRefusal(Location location, const std::exception &error) {
  Refusal refusal = toRefusal(error);
  InFlightDiagnostic diagnostic = emitError(location) << refusal.code;
  for (const Refusal::Part &part : refusal.parts)
    std::visit([&](const auto &piece) { diagnostic << piece; }, part);
}

void refuseWithTensorName(StringRef kind, StringRef name, const std::exception &error) {
  Refusal refusal = toRefusal(error);
  refusal.parts.emplace(refusal.parts.begin(), formatv("{0} {1}: ", kind, quote(name)).str());
  throw Refusal(refusal.code, std::move(refusal.parts));
}

} // namespace dropforge
