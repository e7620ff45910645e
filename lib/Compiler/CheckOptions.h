// Refuses options that contradict each other, before any work is done.

#ifndef DROPFORGE_LIB_COMPILER_CHECKOPTIONS_H
#define DROPFORGE_LIB_COMPILER_CHECKOPTIONS_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/Options.h"

namespace dropforge {

/// Makes the checks that need no model. Emits any error at `location`.
LogicalResult checkOptions(Location location, const CompileOptions &options);

/// Checks the options for a source in MLIR text, which was imported in the `recorded` mode and is
/// past the point where most of the importer's options apply.
LogicalResult checkOptionsForMlir(Location location, const ImportOptions &options, Mode recorded);

} // namespace dropforge

#endif
