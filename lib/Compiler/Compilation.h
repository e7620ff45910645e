// The stages of a compilation, in order.

#ifndef DROPFORGE_LIB_COMPILER_COMPILATION_H
#define DROPFORGE_LIB_COMPILER_COMPILATION_H

#include "dropforge/Compiler.h"

#include <filesystem>
#include <span>

namespace dropforge {

/// Whether the output is machine code, which the linker writes.
inline bool isNative(Emit emit) { return emit == Emit::Module || emit == Emit::Object; }

/// Where the linker writes, or an ONNX model that may need a second file.
struct NativeOutput {
  std::string path;
  std::string symbol; ///< The prefix of an object file's symbols. Empty for a module.
};

/// Runs the stages that `options.emit` needs. Machine code goes to `native`, as does ONNX if that
/// has a path. Any other output goes to `stream`.
CompileResult runStages(const Source &source, const CompileOptions &options, const Hooks &hooks,
                        std::ostream &stream, const NativeOutput &native);

/// Imports only the node at `position` of an ONNX source, and runs the graph passes on it. Nothing
/// is written.
CompileResult runStagesOnNode(const Source &source, size_t position, const CompileOptions &options);

/// Throws if `output` is the file `input`, which `what` describes.
void refuseToOverwrite(const std::filesystem::path &input, const std::filesystem::path &output,
                       const char *what);
/// Throws if `output` is one of the source's `externalFiles`.
void refuseToOverwriteData(const Source &source, std::span<const std::string> externalFiles,
                           const std::filesystem::path &output);

} // namespace dropforge

#endif
