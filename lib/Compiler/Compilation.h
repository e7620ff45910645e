// The stages of a compilation, in order.

#ifndef DROPFORGE_LIB_COMPILER_COMPILATION_H
#define DROPFORGE_LIB_COMPILER_COMPILATION_H

#include "dropforge/Compiler.h"

namespace dropforge {

inline bool isNative(Emit emit) { return emit == Emit::Module || emit == Emit::Object; }

/// Native code goes to the file at `nativePath`, and all else to `stream`.
CompileResult runStages(const Source &source, const CompileOptions &options, const Hooks &hooks,
                        std::ostream &stream, const std::string &nativePath);

} // namespace dropforge

#endif
