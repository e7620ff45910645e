// Checks that a module is a whole model, which the ops' own verifiers cannot tell. The importer's
// output always is one, so this is for MLIR text and for the result of a caller's passes.

#ifndef DROPFORGE_LIB_COMPILER_VERIFYMODEL_H
#define DROPFORGE_LIB_COMPILER_VERIFYMODEL_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

/// Emits an error unless the module has a mode and a `@main`, holds only `df` ops, binds each
/// symbol before its uses, and reads and writes only the variables that it declares.
LogicalResult verifyModel(ModuleOp module);

} // namespace dropforge

#endif
