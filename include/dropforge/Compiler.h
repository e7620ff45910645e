// Dropforge's compiler as a library. Plain C++: it needs neither LLVM's headers nor MLIR's.
//
// It keeps no state between calls, so threads may compile at once. No function prints or exits.

#ifndef DROPFORGE_COMPILER_H
#define DROPFORGE_COMPILER_H

#include "dropforge/Options.h"
#include "dropforge/runtime.h"

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string_view>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace dropforge {

/// A model. The name's ending says what it is: `.mlir`, `.onnxtxt`, or else binary ONNX.
struct Source {
  /// The file to read. With `contents`, only a name for messages.
  std::string path;
  std::optional<std::string_view> contents = std::nullopt;
};

struct Message {
  enum Severity : uint8_t { Error, Warning, Remark };

  Severity severity;
  /// Names the file, the node or tensor, the rule and the value found.
  std::string text;
  /// The name of the ONNX node, if it is about one.
  std::string node;
};

/// How a caller takes part in a compilation. Each may be empty, and none may throw.
struct Hooks {
  /// Gets each message as it arises, one at a time.
  std::function<void(const Message &)> onMessage;
  /// Gets the name of each stage as it begins: "import", "graph", "kernels", "LLVM" and so on.
  std::function<void(std::string_view)> onStage;
  /// Adds the dialects that a `.mlir` source uses. Passes must leave only `df`'s ops.
  std::function<void(mlir::DialectRegistry &)> addDialects;
  /// Called once for each point, with a manager of passes on the module.
  std::function<void(PipelinePoint, mlir::OpPassManager &)> addPasses;
};

struct CompileResult {
  bool succeeded() const { return error.empty(); }

  /// The text of the first error.
  std::string error;
  std::vector<std::string> warnings;
  /// What was eliminated, fused, packed and planned, and how long each stage took.
  std::string report;
  /// The files of external weights that were read, relative to the model's folder.
  std::vector<std::string> externalFiles;
  /// For `Emit::Object`: the text of the C header.
  std::string header;
  /// From `compileAndLoad`: for `df_session_create` or `df_trainer_create`.
  std::shared_ptr<DfModule> module;
};

/// Writes what `options.emit` asks for. On failure the file at `outputPath` is untouched. An object
/// file gets its header beside it, with the ending `.h`.
CompileResult compile(const Source &source, const std::string &outputPath,
                      const CompileOptions &options = {}, const Hooks &hooks = {});
/// The same into a stream.
CompileResult compile(const Source &source, std::ostream &output, const CompileOptions &options,
                      const Hooks &hooks = {});
/// Gives a module that is ready to run, and leaves no file.
CompileResult compileAndLoad(const Source &source, const CompileOptions &options = {},
                             const Hooks &hooks = {});

/// For an MLIR tool of your own: the `df` dialect with those that it lowers to, and the passes and
/// pipelines by name. The second fills MLIR's registry for the process; `compile` does not need it.
void registerDialects(mlir::DialectRegistry &registry);
void registerPasses();

} // namespace dropforge

#endif
