// The back end: from the LLVM dialect to PTX, object code and a linked module.

#ifndef DROPFORGE_CODEGEN_BACKEND_H
#define DROPFORGE_CODEGEN_BACKEND_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "llvm/ADT/SmallString.h"

namespace dropforge {

/// The bytes of an ELF object file.
using ObjectFile = llvm::SmallString<0>;

/// Whether LLVM can generate PTX for a GPU of this name.
bool isKnownGpu(StringRef architecture);
/// Compiles the lowered `gpu.module` in `module` to PTX, and erases it, which leaves the host code.
llvm::Expected<std::string> extractPtx(ModuleOp module, const Target &target);

/// Prints the optimised LLVM IR of `module` with its descriptor, and without its weights.
llvm::Error printLLVM(ModuleOp module, const Program &program, const Target &target,
                      raw_ostream &os);

/// Compiles `module` and its descriptor, in parallel, to several object files.
llvm::Expected<std::vector<ObjectFile>> compileObjects(ModuleOp module, const Program &program,
                                                       const Target &target);

/// Links `objects` and the program's weights into a shared object at `path`. If `program.symbol` is
/// set, it makes one relocatable object file instead. With several CPUs, `program` is the last
/// one's, which stores the weights of all.
llvm::Error linkModule(ArrayRef<ObjectFile> objects, const Program &program, const Target &target,
                       StringRef path);

/// The C header through which a program uses the object file of `program`.
std::string generateHeader(const Program &program);
/// Whether `contents` came from `generateHeader`, so that its file may be overwritten.
bool isGeneratedHeader(StringRef contents);
/// Makes a C identifier of `name`. Other characters become underscores, and a name that cannot
/// start an identifier, or has the runtime's prefix `df_`, gets the prefix `model_`.
std::string toIdentifier(StringRef name);

} // namespace dropforge

#endif
