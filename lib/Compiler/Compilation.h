// The stages of a compilation, in order.

#ifndef DROPFORGE_LIB_COMPILER_COMPILATION_H
#define DROPFORGE_LIB_COMPILER_COMPILATION_H

#include "dropforge/Compiler.h"

namespace dropforge {

/// Whether the output is machine code, which the linker writes.
inline bool isNative(Emit emit) { return emit == Emit::Module || emit == Emit::Object; }

/// Where the linker writes.
struct NativeOutput {
  std::string path;
  std::string symbol; ///< The prefix of an object file's symbols. Empty for a module.
};

/// Runs the stages that `options.emit` needs. Machine code goes to `native`, and any other output
/// to `stream`.
CompileResult runStages(const Source &source, const CompileOptions &options, const Hooks &hooks,
                        std::ostream &stream, const NativeOutput &native);

/// Imports only the node at `position` of an ONNX source, and runs the graph passes on it. Nothing
/// is written.
CompileResult runStagesOnNode(const Source &source, size_t position, const CompileOptions &options);

} // namespace dropforge

#endif
