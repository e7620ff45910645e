// From the options to the CPUs, or the GPU, that a module has code for.

#ifndef DROPFORGE_LIB_COMPILER_TARGETS_H
#define DROPFORGE_LIB_COMPILER_TARGETS_H

#include "dropforge/IR/Target.h"
#include "dropforge/Options.h"
#include "llvm/Support/Error.h"

namespace dropforge {

/// One target for each name in `options.cpu`, in an order that does not depend on that list's. The
/// first is the one whose layout the module's weights have.
llvm::Expected<std::vector<Target>> findTargets(const CompileOptions &options);

/// The one of the `targets` for which to run the passes that all of them share.
const Target &chooseCommonTarget(ArrayRef<Target> targets);

} // namespace dropforge

#endif
