// Dropforge's compiler as a library. Plain C++: it needs neither LLVM's headers nor MLIR's.
//
// It keeps no state between calls, so threads may compile at once. No function prints or exits.

#ifndef DROPFORGE_COMPILER_H
#define DROPFORGE_COMPILER_H

#include "dropforge/Diagnostics.h"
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

/// The model to compile. The suffix of `path` gives its format: `.mlir`, `.onnxtxt`, or else binary
/// ONNX.
struct Source {
  /// The file to read. If `contents` is given, no file is read, and this only names the model.
  std::string path;
  std::optional<std::string_view> contents = std::nullopt;
};

/// Callbacks through which a caller takes part in a compilation. Each may be empty. None may throw.
struct Hooks {
  /// Receives each diagnostic as it is emitted. Calls never overlap.
  std::function<void(const Message &)> onMessage;
  /// Receives the name of each stage as it begins: "import", "graph", "kernels", "LLVM" and so on.
  std::function<void(std::string_view)> onStage;
  /// Registers the dialects that a `.mlir` source uses. The caller's passes must lower them to
  /// `df`.
  std::function<void(mlir::DialectRegistry &)> addDialects;
  /// Called once for each `PipelinePoint`, with a pass manager on the module to add passes to.
  std::function<void(PipelinePoint, mlir::OpPassManager &)> addPasses;
  /// Gives the words for an option that a message mentions, for a program whose users set options
  /// in a syntax of its own. By default a message names the field of `CompileOptions`.
  std::function<std::string(const OptionSetting &)> spellOption;
};

/// Where compilations are kept, so that the same one need not run again.
struct CacheOptions {
  /// If empty, it is `$DROPFORGE_CACHE`, or else `~/.cache/dropforge`. The value "off" of that
  /// variable means no cache.
  std::string folder = {};
  /// Use no cache unless `folder` or `$DROPFORGE_CACHE` names one.
  bool onlyIfNamed = false;
  /// The default is `$DROPFORGE_CACHE_SIZE`, or else 10 GiB.
  std::optional<uint64_t> maxBytes = std::nullopt;
};

struct CompileResult {
  bool succeeded() const { return error.empty(); }

  /// The text of the first error, or empty.
  std::string error;
  /// The text of each warning.
  std::vector<std::string> warnings;
  /// What was eliminated, fused, packed and planned, and how long each stage took.
  std::string report;
  /// The files of external weights that were read, relative to the model's folder.
  std::vector<std::string> externalFiles;
  /// For `Emit::Object`: the text of the C header.
  std::string header;
  /// From `compileAndLoad`: the module to pass to `df_session_create` or `df_trainer_create`.
  std::shared_ptr<DfModule> module;
  /// Every error, warning and remark, in order, with its code and its fix-its.
  std::vector<Message> messages;
  /// With the option `statistics`: a table of each pass's counters.
  std::string statistics;
  /// Whether nothing was compiled. The messages and the report are those of the first compilation.
  bool fromCache = false;
};

/// Writes what `options.emit` asks for to a file. On failure the file at `outputPath` is untouched.
/// An object file gets its header beside it, with the suffix `.h`.
///
/// With a `cache`, it repeats an earlier result if there is one, and otherwise stores this one.
/// ONNX output is never cached, nor is a compilation with `addDialects` or `addPasses`.
CompileResult compile(const Source &source, const std::string &outputPath,
                      const CompileOptions &options = {}, const Hooks &hooks = {},
                      const std::optional<CacheOptions> &cache = std::nullopt);
/// Writes what `options.emit` asks for to a stream. Only machine code is cached.
CompileResult compile(const Source &source, std::ostream &output, const CompileOptions &options,
                      const Hooks &hooks = {},
                      const std::optional<CacheOptions> &cache = std::nullopt);
/// Compiles a module and loads it into this process, leaving no file behind but the cache's.
CompileResult compileAndLoad(const Source &source, const CompileOptions &options = {},
                             const Hooks &hooks = {},
                             const std::optional<CacheOptions> &cache = std::nullopt);

/// The answer of `queryNodeSupport`.
struct NodeSupport {
  bool isSupported() const { return !reason; }

  /// The error with which the compiler refuses the node. Its code and its fix-its say why.
  std::optional<Message> reason;
};

/// Says whether the node at `position` in an ONNX model's graph compiles, by compiling that node
/// alone as far as the graph passes go. An input of the node is constant if it is an initializer or
/// the output of a Constant node. Any other must have its type in the file, as after ONNX's shape
/// inference. The options for training, for weights and for the output have no effect.
NodeSupport queryNodeSupport(const Source &source, size_t position, CompileOptions options = {});

/// Registers the `df` dialect and the dialects that it lowers to, for an MLIR tool of your own.
void registerDialects(mlir::DialectRegistry &registry);
/// Adds the passes and pipelines to MLIR's global registry, so that a tool such as `mlir-opt` finds
/// them by name. `compile` does not need this.
void registerPasses();

} // namespace dropforge

#endif
