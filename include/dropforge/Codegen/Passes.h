// The passes that turn a graph with a memory plan into the LLVM dialect.

#ifndef DROPFORGE_CODEGEN_PASSES_H
#define DROPFORGE_CODEGEN_PASSES_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/PassStatistics.h"
#include "dropforge/IR/Target.h"

namespace dropforge {

#define GEN_PASS_DECL
#include "dropforge/Codegen/Passes.h.inc"

class WeightLayout;

/// `--df-lower-host`, with the `weights` at the given offsets, which must outlive the pass.
std::unique_ptr<Pass> createLowerHost(const LowerHostOptions &options, const WeightLayout &weights);

/// Adds the passes that lower the result of `--df-lower-host` until only the LLVM dialect is left.
void buildLowerToLLVMPipeline(OpPassManager &manager);

/// Adds the dialects that these passes produce, and their translations to LLVM IR.
void registerCodegenDialects(DialectRegistry &registry);
/// Makes the passes and pipelines available by name, as `dropforge-opt` needs.
void registerCodegenPassesAndPipelines();

} // namespace dropforge

#endif
