// Spares the users of a decoder from feeding it KV caches while it trains.
//
// Published decoders take the caches as inputs, but a training step sees each sequence whole. An
// input that can only be empty need not be given.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_EMPTYCACHES_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_EMPTYCACHES_H

#include "lib/Onnx/LoadedModel.h"

namespace dropforge {

/// Gives a length of 0 to each input `past_key_values*` or `past*` that grows into the output
/// `present*`. That takes a trial import, which leaves `module` unchanged.
void makeCachesEmpty(ModuleOp module, LoadedModel &model);

} // namespace dropforge

#endif
