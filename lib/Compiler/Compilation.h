// The stages of a compilation, in order.

#ifndef DROPFORGE_LIB_COMPILER_COMPILATION_H
#define DROPFORGE_LIB_COMPILER_COMPILATION_H

#include "dropforge/Compiler.h"

namespace dropforge {

inline bool isNative(Emit emit) { return emit == Emit::Module || emit == Emit::Object; }

struct NativeOutput {
  std::string path;
  std::string symbol; ///< Of an object file.
};

/// All but native code goes to `stream`.
CompileResult runStages(const Source &source, const CompileOptions &options, const Hooks &hooks,
                        std::ostream &stream, const NativeOutput &native);

} // namespace dropforge

#endif
