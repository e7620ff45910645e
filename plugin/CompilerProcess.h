// Runs the compiler in a child process. The host then never loads LLVM, of which it may have its
// own copy. It also keeps none of the compiler's memory, and survives the compiler's crash.

#ifndef DROPFORGE_PLUGIN_COMPILERPROCESS_H
#define DROPFORGE_PLUGIN_COMPILERPROCESS_H

#include "plugin/Settings.h"

#include <filesystem>

namespace dropforge::plugin {

// The files in the folder that the two processes share.
constexpr const char *modelFile = "partition.onnx", *weightsFile = "weights",
                     *moduleFile = "module.so", *replyFile = "reply";

/// The folder of the plugin's library, which has the compiler's too.
std::filesystem::path findLibraryFolder();

/// Its functions throw a `std::runtime_error` if a file cannot be written or no process starts.
class CompilerProcess {
public:
  CompilerProcess() = default;
  CompilerProcess(const CompilerProcess &) = delete;
  CompilerProcess &operator=(const CompilerProcess &) = delete;
  ~CompilerProcess();

  /// The path of a file in the shared folder. That is private, and is made on first use.
  std::filesystem::path getPath(const char *file);

  /// Compiles a serialised model to `moduleFile`. A crash is an error with the code `Other`.
  CompileResult compile(std::string_view model, const Settings &settings);
  /// For each of the model's `count` nodes, why the compiler lacks its op, or an empty string.
  std::vector<std::string> findMissingOps(std::string_view model, size_t count);

private:
  std::vector<Message> run(std::string_view model, std::vector<std::string> arguments);

  std::filesystem::path folder;
};

} // namespace dropforge::plugin

#endif
