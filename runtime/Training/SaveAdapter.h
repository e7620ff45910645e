// Writes a trainer's low-rank adapters as the folder that Hugging Face's PEFT loads.

#ifndef DROPFORGE_RUNTIME_TRAINING_SAVEADAPTER_H
#define DROPFORGE_RUNTIME_TRAINING_SAVEADAPTER_H

#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

/// Fails unless the module has adapters, and knows PyTorch's name for all that it trains.
void requireTorchNames(const Module &module);

/// Creates `folder` if need be, and replaces each of its two files atomically. Fails if a variable
/// has diverged.
void saveAdapter(const Trainer &trainer, const std::string &folder);

} // namespace dropforge::runtime

#endif
