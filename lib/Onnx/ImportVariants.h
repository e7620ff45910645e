// Imports a model as `@main` and its variants. Shapes/Variant.h explains what those are for.

#ifndef DROPFORGE_LIB_ONNX_IMPORTVARIANTS_H
#define DROPFORGE_LIB_ONNX_IMPORTVARIANTS_H

#include "lib/Onnx/LoadedModel.h"
#include "lib/Onnx/Shapes/Variant.h"

namespace dropforge {

/// Adds `@main` to `module`, and a function for each variant that serves further runs.
void importVariants(ModuleOp module, LoadedModel &model, const ImportOptions &options);

/// Warns that the module serves only one outcome of each of the `choices`.
void warnAboutRanks(ArrayRef<RankChoice> choices);

} // namespace dropforge

#endif
