// Codes, options and fix-its in MLIR's diagnostics. Stream them in like any other argument:
//
//   emitError(location) << DiagnosticCode::NotTrainable << "it has no gradient; add "
//                       << FixIt(OptionId::freeze, name);
//
// They travel in the diagnostic's metadata, from which `toMessage` reads them back. A handler that
// knows nothing of them, as in dropforge-opt, sees each option spelled as its C++ field.

#ifndef DROPFORGE_IR_DIAGNOSTICS_H
#define DROPFORGE_IR_DIAGNOSTICS_H

#include "dropforge/Diagnostics.h"
#include "dropforge/IR/Support.h"
#include "mlir/IR/Diagnostics.h"

namespace dropforge {

/// Sets the diagnostic's code, and adds no text.
Diagnostic &operator<<(Diagnostic &diagnostic, DiagnosticCode code);
/// Mentions an option.
Diagnostic &operator<<(Diagnostic &diagnostic, const OptionSetting &setting);
inline Diagnostic &operator<<(Diagnostic &diagnostic, OptionId option) {
  return diagnostic << OptionSetting(option);
}
/// Mentions an option, and records it as a way to resolve the diagnostic.
Diagnostic &operator<<(Diagnostic &diagnostic, const FixIt &fix);

/// How C++ callers are told of an option, such as "CompileOptions::fixDefaults = true".
std::string spellAsField(const OptionSetting &setting);

/// The diagnostic as callers of the compiler get it. Its text starts with its node or position.
Message toMessage(Diagnostic &diagnostic,
                  function_ref<std::string(const OptionSetting &)> spell = spellAsField);

} // namespace dropforge

#endif
