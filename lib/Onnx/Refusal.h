// How the importer refuses a model.
//
// The ONNX library reports bad models by exception, and the importer does the same. `importOnnx`
// turns both into diagnostics, so no exception escapes this folder or unwinds through MLIR.

#ifndef DROPFORGE_LIB_ONNX_REFUSAL_H
#define DROPFORGE_LIB_ONNX_REFUSAL_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Diagnostics.h"
#include "llvm/Support/FormatAdapters.h"

#include <stdexcept>
#include <variant>

namespace dropforge {

/// What `refuse` throws. In `what()`, each option is spelled as its C++ field.
struct Refusal : std::runtime_error {
  /// A piece of the message. Options stay data, so that the front end can spell them.
  using Part = std::variant<std::string, OptionSetting, FixIt>;

  Refusal(DiagnosticCode code, std::vector<Part> parts);

  DiagnosticCode code;
  std::vector<Part> parts;
};

/// Thrown to end an import whose error has already been emitted.
struct AlreadyReported : std::exception {};

/// Emits an error for a `Refusal`, or for any other exception from reading a model.
void emitRefusal(Location location, const std::exception &error);

namespace refusal_detail {

/// Splits the output of `formatv` into parts, at each argument that is an option.
struct RefusalParts {
  /// An argument of `formatv` that writes nothing, but ends the text so far and adds its option.
  struct OptionArgument : llvm::FormatAdapter<Refusal::Part> {
    OptionArgument(RefusalParts &owner, Refusal::Part part)
        : FormatAdapter(std::move(part)), owner(owner) {}
    void format(raw_ostream &, StringRef) override {
      owner.parts.insert(owner.parts.end(), {std::exchange(owner.text, ""), Item});
    }
    RefusalParts &owner;
  };

  template <typename Value>
  decltype(auto) adapt(Value &&value) {
    using Plain = std::remove_cvref_t<Value>;
    if constexpr (std::is_same_v<Plain, FixIt>)
      return OptionArgument(*this, value);
    else if constexpr (std::is_same_v<Plain, OptionSetting> || std::is_same_v<Plain, OptionId>)
      return OptionArgument(*this, OptionSetting(value));
    else
      return std::forward<Value>(value);
  }

  std::string text;
  std::vector<Refusal::Part> parts;
};

} // namespace refusal_detail

/// Refuses the model, with a message in `formatv`'s syntax. Name an option by passing an `OptionId`
/// or an `OptionSetting`, or a `FixIt` if it would help:
///
///   refuse(DiagnosticCode::NeedsStaticShape, "it has no shape; give one with {0}",
///          FixIt(OptionId::shapes, name));
template <typename... Values>
[[noreturn]] void refuse(DiagnosticCode code, const char *format, Values &&...values) {
  refusal_detail::RefusalParts message;
  llvm::raw_string_ostream(message.text)
      << formatv(format, message.adapt(std::forward<Values>(values))...);
  message.parts.emplace_back(std::move(message.text));
  throw Refusal(code, std::move(message.parts));
}

/// Refuses a model that breaks a rule of ONNX.
template <typename... Values>
[[noreturn]] void refuse(const char *format, Values &&...values) {
  refuse(DiagnosticCode::InvalidModel, format, std::forward<Values>(values)...);
}

/// Throws `error` again, with a prefix such as "input 'image': " before its message.
[[noreturn]] void refuseWithTensorName(StringRef kind, StringRef name, const std::exception &error);

/// Runs `read`, and names the tensor in a refusal.
template <typename Read>
auto withTensorName(StringRef kind, StringRef name, Read read) {
  try {
    return read();
  } catch (const std::runtime_error &error) {
    refuseWithTensorName(kind, name, error);
  }
}

} // namespace dropforge

#endif
