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
  [[maybe_unused]] static const bool initialized =
      !llvm::InitializeNativeTarget() && !llvm::InitializeNativeTargetAsmPrinter();
  std::string error;
  return *llvm::TargetRegistry::lookupTarget(triple, error);
}

std::unique_ptr<llvm::MCSubtargetInfo> getSubtarget(const llvm::Triple &triple, StringRef cpu) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      getLLVMTarget(triple).createMCSubtargetInfo(triple, cpu, ""));
}

} // namespace

llvm::Expected<Machine> Machine::find(StringRef cpu) {
  Machine machine;
  machine.triple = llvm::Triple(llvm::sys::getProcessTriple());
  if (machine.triple.getArch() != llvm::Triple::x86_64 &&
      machine.triple.getArch() != llvm::Triple::aarch64)
    return llvm::createStringError("only x86-64 and AArch64 are supported, but this is " +
                                   machine.triple.getArchName());
  bool isHost = cpu.empty() || cpu == "native";
  machine.cpu = isHost ? llvm::sys::getHostCPUName() : cpu;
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
