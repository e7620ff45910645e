// From the names of a CPU and a GPU to a `Target`, and from that to LLVM's code generator.

#ifndef DROPFORGE_CODEGEN_MACHINE_H
#define DROPFORGE_CODEGEN_MACHINE_H

#include "dropforge/IR/Target.h"
#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace dropforge {

/// The target for the CPU that LLVM knows by these names. Empty names mean this machine's, with its
/// real caches, or any CPU of another platform. The target has only those instruction sets that the
/// runtime can check for.
llvm::Expected<Target> findCpuTarget(StringRef triple, StringRef cpu);
/// The platform that has a CPU of this name, or else `preferred`.
StringRef findPlatform(StringRef cpu, StringRef preferred);
/// The target for a GPU. The CPU then only launches kernels, so by default its code runs on any.
llvm::Expected<Target> findGpuTarget(StringRef architecture, StringRef triple, StringRef cpu);

/// The target's instruction sets, as `DfNote` records them.
uint64_t getFeatureBits(const Target &target);
/// LLVM's code generator for the target's CPU. Each thread that generates code needs its own.
std::unique_ptr<llvm::TargetMachine> createTargetMachine(const Target &target);

} // namespace dropforge

#endif
