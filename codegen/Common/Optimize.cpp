#include "codegen/Common/Optimize.h"

#include "llvm/Passes/PassBuilder.h"

namespace dropforge {

/// Kernels arrive vectorised, tiled and unrolled, so LLVM has only to tidy up. Its own pipelines
/// take several times as long, for the same speed.
constexpr llvm::StringLiteral optimizationPipeline =
    "always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-unroll-full),sroa,early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

void optimize(llvm::Module &module, llvm::TargetMachine &targetMachine, llvm::StringRef first) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&targetMachine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, (first + optimizationPipeline).str()));
  passes.run(module, modules);
}

} // namespace dropforge
