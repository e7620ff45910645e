// A trainer's checkpoints and exports. Each write is atomic.

#ifndef DROPFORGE_RUNTIME_TRAINING_CHECKPOINT_H
#define DROPFORGE_RUNTIME_TRAINING_CHECKPOINT_H

#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

void saveCheckpoint(const Trainer &trainer, const std::string &path);
/// Checks the whole file before it changes anything.
void loadCheckpoint(Trainer &trainer, const std::string &path);

void exportOnnx(const Trainer &trainer, const std::string &path);

} // namespace dropforge::runtime

#endif
