// The LLVM passes that run on generated kernels, for both CPU and GPU.

#ifndef DROPFORGE_CODEGEN_MODULE_OPTIMIZE_H
#define DROPFORGE_CODEGEN_MODULE_OPTIMIZE_H

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace dropforge {

/// Optimises `module`. `extraPasses` run first. They are in the syntax of `opt -passes`, with a
/// comma at the end.
void optimize(llvm::Module &module, llvm::TargetMachine &targetMachine,
              llvm::StringRef extraPasses = "");

} // namespace dropforge

#endif
