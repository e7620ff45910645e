// LLVM's part in optimising.

#ifndef DROPFORGE_CODEGEN_MODULE_OPTIMIZE_H
#define DROPFORGE_CODEGEN_MODULE_OPTIMIZE_H

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace dropforge {

/// `first` is more passes to run before the usual ones, each followed by a comma.
void optimize(llvm::Module &module, llvm::TargetMachine &targetMachine, llvm::StringRef first = "");

} // namespace dropforge

#endif
