#include "codegen/Module/Optimize.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Passes/PassBuilder.h"

namespace dropforge {

/// Kernels arrive vectorised, tiled and unrolled, so LLVM has only to tidy up. Its own pipelines
/// take several times as long, for the same speed.
constexpr llvm::StringLiteral optimizationPipeline =
    "always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-unroll-full),sroa,early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

/// Loop strength reduction rebuilds an address from its formula, and will not hoist a division by
/// a variable. So it would put one back into the innermost loop, if it could see it.
static void hideDivisions(llvm::Function &function) {
  for (llvm::Instruction &division : llvm::instructions(function))
    if (division.isIntDivRem() && !llvm::isa<llvm::Constant>(division.getOperand(1))) {
      auto *opaque = new llvm::FreezeInst(&division, "", std::next(division.getIterator()));
      division.replaceUsesWithIf(opaque, [&](llvm::Use &use) { return use.getUser() != opaque; });
    }
}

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
  llvm::for_each(module, hideDivisions);
}

} // namespace dropforge
