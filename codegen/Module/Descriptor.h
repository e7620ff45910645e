// The constant data through which the runtime sees a module.

#ifndef DROPFORGE_CODEGEN_MODULE_DESCRIPTOR_H
#define DROPFORGE_CODEGEN_MODULE_DESCRIPTOR_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "llvm/IR/Module.h"

namespace dropforge {

/// Adds the `DfDescriptor`, and the `DfNote` without its length and checksum. For an object file it
/// also gives each hidden symbol the program's prefix.
void addDescriptor(llvm::Module &module, const Program &program, const Target &target);

} // namespace dropforge

#endif
