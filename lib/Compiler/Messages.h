// Delivers a compilation's diagnostics to its caller, through the hooks and the result.

#ifndef DROPFORGE_LIB_COMPILER_MESSAGES_H
#define DROPFORGE_LIB_COMPILER_MESSAGES_H

#include "dropforge/Compiler.h"
#include "dropforge/IR/Support.h"

namespace dropforge {

/// From now on, adds each diagnostic of `context` to `result` and passes it to `hooks`. Both must
/// still exist whenever one is emitted. A message starts with `sourceName`.
void collectMessages(MLIRContext &context, StringRef sourceName, const Hooks &hooks,
                     CompileResult &result);

/// The result of a compilation that has failed outside its stages. `hooks` receives the error too.
CompileResult makeFailure(const Hooks &hooks, DiagnosticCode code, std::string text);

} // namespace dropforge

#endif
