// From the LLVM dialect to a module's file.

#ifndef DROPFORGE_CODEGEN_BACKEND_H
#define DROPFORGE_CODEGEN_BACKEND_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "llvm/ADT/SmallString.h"

namespace dropforge {

using ObjectFile = llvm::SmallString<0>;

/// Whether LLVM can generate PTX for a GPU of this name.
bool isKnownGpu(StringRef architecture);
/// Compiles the lowered `gpu.module` of `module`, and takes it out.
llvm::Expected<std::string> extractPtx(ModuleOp module, const Target &target);

/// Prints the optimised LLVM IR of `module` with its descriptor, and without its weights.
llvm::Error printLLVM(ModuleOp module, const Program &program, const Target &target,
                      raw_ostream &os);

/// Optimises and compiles parts of the same IR in parallel.
llvm::Expected<std::vector<ObjectFile>> compileObjects(ModuleOp module, const Program &program,
                                                       const Target &target);

/// Links the objects and the weights into a shared object at `path`, or into one object file if
/// the program has a symbol.
llvm::Error linkModule(ArrayRef<ObjectFile> objects, const Program &program, const Target &target,
                       StringRef path);

/// The C header for that object file.
std::string generateHeader(const Program &program);
/// Whether `contents` is such a header, which may be replaced.
bool isGeneratedHeader(StringRef contents);
/// The nearest C identifier.
std::string toIdentifier(StringRef name);

} // namespace dropforge

#endif
