// Reads a module's frozen weights back, for exports and checkpoints.

#ifndef DROPFORGE_RUNTIME_TRAINING_FROZENWEIGHTS_H
#define DROPFORGE_RUNTIME_TRAINING_FROZENWEIGHTS_H

#include "lib/Support/Arrays/Safetensors.h"
#include "runtime/Loader/Module.h"

namespace dropforge::runtime {

/// The frozen weights of a module that trains.
std::span<const DfFrozenInfo *const> getFrozenWeights(const Module &module);

/// Fills `buffer` with the weight as the model has it, and returns a view of that. An element of
/// fewer than 8 bits takes a whole byte.
std::string_view readFrozenWeight(const Module &module, const DfFrozenInfo &weight,
                                  std::string &buffer);

/// Describes the weight to a writer of files, which reads it into `buffer` when it needs it.
TensorToStore describeFrozenWeight(const Module &module, const DfFrozenInfo &weight,
                                   std::string &buffer);

} // namespace dropforge::runtime

#endif
