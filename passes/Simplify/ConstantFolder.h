// The engine of constant folding and prepacking.

#ifndef DROPFORGE_PASSES_SIMPLIFY_CONSTANTFOLDER_H
#define DROPFORGE_PASSES_SIMPLIFY_CONSTANTFOLDER_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

enum class FoldPacks : bool { No, Yes };

/// Replaces what depends only on constants.
void foldConstants(func::FuncOp function, FoldPacks foldPacks);

} // namespace dropforge

#endif
