// Finds the weights that a glob was meant for, but that an exporter has renamed.
//
// Constant folding turns `head.weight` into `onnx::MatMul_29`, and leaves `head.bias` as it is. The
// glob `head.*` would then match only the bias.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_RENAMEDWEIGHTS_H
#define DROPFORGE_LIB_ONNX_TRAINING_RENAMEDWEIGHTS_H

#include "lib/Onnx/GraphImporter.h"

namespace dropforge {

/// With the option `lora`, adds the file's names for such weights to `train`. Otherwise it warns of
/// them, since a checkpoint must go on fitting the options that it was trained with.
void findRenamedWeights(Location location, LoadedModel &model, ImportOptions &options);

} // namespace dropforge

#endif
