// The `plan` function of an entry point, which the runtime calls before `run`. From the values of
// the symbols alone, it evaluates the shape checks, and computes the outputs' shapes and the
// arena's size. `DfEntryPoint` in abi.h is its contract.

#ifndef DROPFORGE_CODEGEN_HOST_PLANFUNCTION_H
#define DROPFORGE_CODEGEN_HOST_PLANFUNCTION_H

#include "codegen/Host/HostCode.h"

namespace dropforge {

/// Adds the `plan` function for `entry`. `functions` has the generated kernels.
void buildPlanFunction(HostCode &code, SymbolTable &functions, func::FuncOp entry);

/// Whether `plan` evaluates `check`, before any kernel runs. A shape check that is in a loop, or
/// that involves a data-dependent size, is left to `run`.
bool isCheckedOnEntry(RequireOp check);

} // namespace dropforge

#endif
