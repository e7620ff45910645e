#include "lib/Compiler/Messages.h"

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Locations.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

static void deliver(const Message &message, const Hooks &hooks, CompileResult &result) {
  result.messages.push_back(message);
  if (message.severity == Message::Warning)
    result.warnings.push_back(message.text);
  else if (message.severity == Message::Error && result.error.empty())
    result.error = message.text;
  if (hooks.onMessage)
    hooks.onMessage(message);
}

void collectMessages(MLIRContext &context, StringRef sourceName, const Hooks &hooks,
                     CompileResult &result) {
  auto handle = [&hooks, &result, prefix = printable(sourceName) + ": ",
                 seen = llvm::StringSet<>()](Diagnostic &diagnostic) mutable {
    Message message =
        hooks.spellOption ? toMessage(diagnostic, hooks.spellOption) : toMessage(diagnostic);
    // A position in MLIR text already names its file.
    if (!isa<mlir::FileLineColLoc>(diagnostic.getLocation()))
      message.text.insert(0, prefix);
    // A node may be imported several times, or become several ops, and get the same remark or
    // warning for each.
    if (message.severity == Message::Error || seen.insert(message.text).second)
      deliver(message, hooks, result);
    return success();
  };
  context.getDiagEngine().registerHandler(std::move(handle));
}

CompileResult makeFailure(const Hooks &hooks, DiagnosticCode code, std::string text) {
  CompileResult result;
  deliver({Message::Error, std::move(text), "", code}, hooks, result);
  return result;
}

} // namespace dropforge
