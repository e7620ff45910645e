// Saves and loads a trainer's checkpoints, which are safetensors files.

#ifndef DROPFORGE_RUNTIME_TRAINING_CHECKPOINT_H
#define DROPFORGE_RUNTIME_TRAINING_CHECKPOINT_H

#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

/// Replaces the file at `path` atomically. Fails if a variable has diverged.
void saveCheckpoint(const Trainer &trainer, const std::string &path);
/// Checks the whole file before it changes anything. Collective for one of several ranks.
void loadCheckpoint(Trainer &trainer, const std::string &path);

} // namespace dropforge::runtime

#endif
