#include "dropforge/Codegen/Machine.h"

#include "dropforge/IR/Model.h"
#include "dropforge/abi.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace dropforge {
namespace {

#define LIST_ITEM(name) name,
constexpr std::array x86Features = {DF_X86_FEATURES(LIST_ITEM)};
#undef LIST_ITEM

const llvm::Target &getLLVMTarget(const llvm::Triple &triple) {
  [[maybe_unused]] static const bool initialized = [] {
    for (auto initialize :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
          LLVMInitializeX86AsmPrinter, LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target,
          LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter})
      initialize();
    return true;
  }();
  std::string error;
  return *llvm::TargetRegistry::lookupTarget(triple, error);
}

std::unique_ptr<llvm::MCSubtargetInfo> getSubtarget(const llvm::Triple &triple, StringRef cpu) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      getLLVMTarget(triple).createMCSubtargetInfo(triple, cpu, ""));
}

} // namespace

llvm::Expected<Machine> Machine::find(StringRef triple, StringRef cpu) {
  Machine machine;
  llvm::Triple host(llvm::sys::getProcessTriple());
  machine.triple = triple.empty() ? host : llvm::Triple(llvm::Triple::normalize(triple));
  if (!llvm::is_contained({llvm::Triple::x86_64, llvm::Triple::aarch64},
                          machine.triple.getArch()) ||
      !machine.triple.isOSLinux() || machine.triple.getEnvironment() != llvm::Triple::GNU)
    return llvm::createStringError(
        "the platform must be x86_64-linux-gnu or aarch64-linux-gnu, but is " +
        quote(triple.empty() ? host.str() : triple));
  bool isHost = (cpu.empty() && machine.triple.getArch() == host.getArch()) || cpu == "native";
  if (isHost && machine.triple.getArch() != host.getArch())
    return llvm::createStringError("this machine's CPU is not one for " + quote(triple));
  machine.cpu = isHost                             ? llvm::sys::getHostCPUName()
                : !cpu.empty() && cpu != "generic" ? cpu
                : machine.triple.isX86()           ? "x86-64"
                                                   : "generic";
  if (!getSubtarget(machine.triple, "")->isCPUStringValid(machine.cpu))
    return llvm::createStringError("the CPU " + quote(cpu) + " is not one that LLVM knows for " +
                                   machine.triple.getArchName());
  if (machine.triple.isAArch64()) {
    machine.target = {16, 32};
    return machine;
  }

  // A virtual machine may hide features that its CPU's name implies.
  llvm::StringMap<bool> hostFeatures = llvm::sys::getHostCPUFeatures();
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget = getSubtarget(machine.triple, machine.cpu);
  SmallVector<std::string> features;
  for (auto [bit, name] : llvm::enumerate(x86Features))
    if (std::string feature = std::string("+") + name;
        isHost ? hostFeatures.lookup(name) : subtarget->checkFeatures(feature)) {
      features.push_back(feature);
      machine.featureBits |= uint64_t(1) << bit;
    }
  machine.features = llvm::join(features, ",");
  // Servers with AVX-512 have a second-level cache of a mebibyte or more.
  machine.target = llvm::is_contained(features, "+avx512vl") ? Target{64, 32, 1 << 20}
                   : llvm::is_contained(features, "+avx")    ? Target{32, 16}
                                                             : Target{16, 16};
  return machine;
}

std::unique_ptr<llvm::TargetMachine> Machine::createTargetMachine() const {
  return std::unique_ptr<llvm::TargetMachine>(getLLVMTarget(triple).createTargetMachine(
      triple, triple.isX86() ? "x86-64" : "generic", features, llvm::TargetOptions(),
      llvm::Reloc::PIC_));
}

} // namespace dropforge
