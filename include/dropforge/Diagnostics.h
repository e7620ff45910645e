// What the compiler reports: errors, warnings and remarks, each with a code and any fix-its.
// Programs should act on those two, since the wording of a message may change in any release.
// Plain C++: it needs neither LLVM nor MLIR.

#ifndef DROPFORGE_DIAGNOSTICS_H
#define DROPFORGE_DIAGNOSTICS_H

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace dropforge {

/// What a diagnostic is about.
enum class DiagnosticCode : uint8_t {
  /// No other code applies, as for invalid IR or a failure of LLVM or the linker.
  Other,

  // Errors.
  FileError,            ///< A file cannot be read or written, or would overwrite another.
  OutOfMemory,          ///< The compiler itself ran out of memory.
  InvalidOption,        ///< An option does not fit the other options, or the model.
  InvalidModel,         ///< The file is no model, or breaks a rule of ONNX.
  UnsupportedDomain,    ///< The compiler has no op of a node's domain.
  UnsupportedOp,        ///< The compiler lacks an op, or several ops for different reasons.
  UnsupportedOpset,     ///< The compiler lacks an opset, or has an op only in other opsets.
  UnsupportedType,      ///< The compiler lacks an element type, or an op does not take it.
  UnsupportedAttribute, ///< An attribute is unknown or missing, or the op does not take its value.
  UnsupportedFeature,   ///< The compiler lacks some other use of an op that it has.
  LimitExceeded,        ///< The model exceeds one of the compiler's limits.
  NeedsConstant,        ///< The module's structure depends on the value of an input.
  NeedsStaticShape,     ///< The module's structure depends on a size or a rank that is unknown.
  NotTrainable,         ///< The model cannot be trained as the options ask.

  // Warnings.
  OptionHasNoEffect, ///< An option cannot do what it is meant for in this model.
  ActiveInInference, ///< A node stays random, or keeps its training behaviour, in inference.
  WeightsAreInputs,  ///< Weights are listed as inputs, so they cannot be folded or prepacked.
  TiedParameters,    ///< Several layers share a parameter, perhaps by accident.
  RankAssumed,       ///< A rank depends on the run, and the module does not serve every case.

  // Remarks.
  FrozenWeight, ///< An initializer is not trained, although the options would allow it.
  PassDecision, ///< A pass explains a decision. These need the option `remarks`.
};

/// The code's name in Python, such as "needs-constant".
constexpr const char *getCodeName(DiagnosticCode code) {
  constexpr std::array names = {"other",
                                "file-error",
                                "out-of-memory",
                                "invalid-option",
                                "invalid-model",
                                "unsupported-domain",
                                "unsupported-op",
                                "unsupported-opset",
                                "unsupported-type",
                                "unsupported-attribute",
                                "unsupported-feature",
                                "limit-exceeded",
                                "needs-constant",
                                "needs-static-shape",
                                "not-trainable",
                                "option-has-no-effect",
                                "active-in-inference",
                                "weights-are-inputs",
                                "tied-parameters",
                                "rank-assumed",
                                "frozen-weight",
                                "pass-decision"};
  static_assert(names.size() == size_t(DiagnosticCode::PassDecision) + 1);
  return names[size_t(code)];
}

/// An option, named as its field in `CompileOptions` is.
enum class OptionId : uint8_t {
#define DF_OPTION(kind, Type, field, ...) field,
#include "dropforge/Options.def"
};

/// The option's name in Python and in the runtime's C API, such as "gpu_arch".
constexpr const char *getOptionName(OptionId option) {
  constexpr std::array names = {
#define DF_OPTION(kind, Type, field, initial, name, ...) name,
#include "dropforge/Options.def"
  };
  return names[size_t(option)];
}

/// An option as a message mentions it. The libraries never spell one: the front end does, as a
/// flag, a keyword or a field, through `Hooks::spellOption`.
struct OptionSetting {
  OptionSetting(OptionId option, std::vector<std::string> values = {})
      : option(option), values(std::move(values)) {}
  OptionSetting(OptionId option, std::string value) : option(option), values{std::move(value)} {}

  bool operator==(const OptionSetting &) const = default;

  OptionId option;
  /// The value of a single-valued option, the items of a list, or the keys of a map. Empty if the
  /// value is left to the user. A switch has none: it is meant to differ from its default.
  std::vector<std::string> values;
};

/// A setting that may resolve a diagnostic, if the model is compiled again with it.
struct FixIt : OptionSetting {
  using OptionSetting::OptionSetting;
};

/// One diagnostic.
struct Message {
  enum Severity : uint8_t { Error, Warning, Remark };

  Severity severity;
  /// Names the file, the node or tensor, the rule and the value found. It includes the fix-its.
  std::string text;
  /// The name of the ONNX node that the message is about, or empty.
  std::string node;
  DiagnosticCode code = DiagnosticCode::Other;
  std::vector<FixIt> fixes = {};
};

} // namespace dropforge

#endif
