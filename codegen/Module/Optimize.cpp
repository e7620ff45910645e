#include "codegen/Module/Optimize.h"

#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Passes/PassBuilder.h"

namespace dropforge {

/// Kernels arrive vectorised, tiled and unrolled, so LLVM only has to simplify and hoist their
/// index arithmetic. Its standard pipelines take several times as long, and give code of the same
/// speed.
constexpr llvm::StringLiteral optimizationPipeline =
    "always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-unroll-full),sroa,early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg)";

/// Puts a `freeze` after each division by a variable, through which scalar evolution cannot see.
/// Otherwise loop strength reduction, which rebuilds each address from its formula and never hoists
/// such a division, would put one back into the innermost loop.
static void hideDivisions(llvm::Function &function) {
  for (llvm::Instruction &division : llvm::instructions(function))
    if (division.isIntDivRem() && !llvm::isa<llvm::Constant>(division.getOperand(1))) {
      auto *opaque = new llvm::FreezeInst(&division, "", std::next(division.getIterator()));
      division.replaceUsesWithIf(opaque, [&](llvm::Use &use) { return use.getUser() != opaque; });
    }
}

void optimize(llvm::Module &module, llvm::TargetMachine &targetMachine,
              llvm::StringRef extraPasses) {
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
  llvm::cantFail(builder.parsePassPipeline(passes, (extraPasses + optimizationPipeline).str()));
  passes.run(module, modules);
  llvm::for_each(module, hideDivisions);
}

} // namespace dropforge
