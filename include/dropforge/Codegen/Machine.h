// The CPU, and any GPU, that code is generated for.

#ifndef DROPFORGE_CODEGEN_MACHINE_H
#define DROPFORGE_CODEGEN_MACHINE_H

#include "dropforge/IR/Target.h"
#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace dropforge {

/// Code uses only features that the runtime can check for, and is tuned for the CPU.
struct Machine {
  /// The names are LLVM's. Empty ones mean this machine's, or any CPU of another platform.
  static llvm::Expected<Machine> find(StringRef triple, StringRef cpu);
  /// The CPU then only queues work, so by default its code runs on any.
  static llvm::Expected<Machine> findForGpu(StringRef architecture, StringRef triple,
                                            StringRef cpu);

  /// Each thread that generates code needs its own.
  std::unique_ptr<llvm::TargetMachine> createTargetMachine() const;

  llvm::Triple triple;
  std::string cpu, gpu;
  std::string features;     ///< For LLVM.
  uint64_t featureBits = 0; ///< For the module's note.
  Target target;
};

} // namespace dropforge

#endif
