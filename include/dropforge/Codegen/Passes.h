// The stages from a planned graph to the LLVM dialect.

#ifndef DROPFORGE_CODEGEN_PASSES_H
#define DROPFORGE_CODEGEN_PASSES_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Target.h"
#include "mlir/Pass/Pass.h"

namespace dropforge {

#define GEN_PASS_DECL
#include "dropforge/Codegen/Passes.h.inc"

/// From the result of `--df-lower-host` to the LLVM dialect alone.
void buildLowerToLLVMPipeline(OpPassManager &manager);

/// Adds the dialects that these stages produce.
void registerCodegenDialects(DialectRegistry &registry);
/// Makes the passes and pipelines available by name, as `dropforge-opt` needs.
void registerCodegenPassesAndPipelines();

} // namespace dropforge

#endif
