// Compiles the kernels of a `gpu.module` to PTX, which the CUDA driver compiles further when it
// loads the module.

#include "codegen/Module/Optimize.h"
#include "dropforge/Codegen/Backend.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace dropforge {
namespace {

llvm::Triple getTriple() { return llvm::Triple("nvptx64-nvidia-cuda"); }

const llvm::Target &getNvptx() {
  [[maybe_unused]] static const bool initialized = [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
  std::string error;
  return *llvm::TargetRegistry::lookupTarget(getTriple(), error);
}

/// Links in the functions of NVIDIA's libdevice that the kernels call, if there are any.
llvm::Error linkLibdevice(llvm::Module &module) {
  auto needed = llvm::find_if(
      module, [](llvm::Function &function) { return function.getName().starts_with("__nv_"); });
  if (needed == module.end())
    return llvm::Error::success();
  std::string path = llvm::sys::Process::GetEnv("CUDA_HOME").value_or("/usr/local/cuda") +
                     "/nvvm/libdevice/libdevice.10.bc";
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library = llvm::parseIRFile(path, problem, module.getContext());
  if (!library)
    return llvm::createStringError(formatv("on cuda, the function '{0}' needs NVIDIA's libdevice, "
                                           "but {1} cannot be read; set CUDA_HOME",
                                           needed->getName().drop_front(5), path)
                                       .str());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    return llvm::createStringError("cannot link " + path);
  return llvm::Error::success();
}

/// Chooses the PTX version, as a feature string for LLVM. A kernel has an 8-byte argument for each
/// symbol and buffer. PTX 8.1 raised the limit on their total size, but needs CUDA 12.1's driver,
/// so a module asks for it only if it must.
llvm::Expected<std::string> chooseFeatures(const llvm::Module &module, const Target &target) {
  constexpr size_t maxArgumentsBeforePtx81 = 4096 / 8, maxArguments = 32764 / 8;
  size_t count = 0;
  for (const llvm::Function &function : module)
    count = std::max(count, function.arg_size());
  if (count > maxArguments)
    return llvm::createStringError(
        formatv("on cuda, a kernel can take {0} symbolic sizes and buffers, but one needs {1}; fix "
                "some of the sizes, or give equal ones one name",
                maxArguments, count)
            .str());
  // The architectures from sm_100 on have a later version anyway.
  return count > maxArgumentsBeforePtx81 && target.getComputeCapability() < 100 ? "+ptx81" : "";
}

} // namespace

bool isKnownGpu(StringRef architecture) {
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget(
      getNvptx().createMCSubtargetInfo(getTriple(), "", ""));
  return subtarget->isCPUStringValid(architecture);
}

llvm::Expected<std::string> extractPtx(ModuleOp source, const Target &target) {
  mlir::gpu::GPUModuleOp kernels = *source.getOps<mlir::gpu::GPUModuleOp>().begin();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module = translateModuleToLLVMIR(kernels, context, "kernels");
  kernels.erase();
  if (!module)
    return llvm::createStringError("the lowered kernels are not valid LLVM IR");
  llvm::Expected<std::string> features = chooseFeatures(*module, target);
  if (!features)
    return features.takeError();
  // Keep NVPTX from contracting a multiplication and an addition into an FMA. It could do that only
  // within a kernel, so results would depend on how ops are fused.
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  std::unique_ptr<llvm::TargetMachine> machine(getNvptx().createTargetMachine(
      getTriple(), target.gpuArchitecture, *features, options, std::nullopt));
  module->setTargetTriple(getTriple());
  module->setDataLayout(machine->createDataLayout());
  if (llvm::Error error = linkLibdevice(*module))
    return error;
  for (llvm::Function &function : *module)
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel) {
      function.removeFnAttr(llvm::Attribute::NoInline);
      function.addFnAttr(llvm::Attribute::AlwaysInline);
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  // `nvvm-reflect` resolves libdevice's tests of the architecture, and `scalarizer` leaves vectors
  // only in loads and stores.
  optimize(*module, *machine, "nvvm-reflect,function(scalarizer),");

  llvm::SmallString<0> ptx;
  llvm::raw_svector_ostream os(ptx);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, os, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(*module);
  return ptx.str().str();
}

} // namespace dropforge
