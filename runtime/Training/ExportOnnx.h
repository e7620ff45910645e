// Writes a trained model as an ONNX file.
//
// The module holds an outline of the file. An export appends the variables and the frozen weights
// to that, one at a time, and merges each adapter into its weight on the way.

#ifndef DROPFORGE_RUNTIME_TRAINING_EXPORTONNX_H
#define DROPFORGE_RUNTIME_TRAINING_EXPORTONNX_H

#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

/// Fails unless the module holds what an export needs.
void requireOutline(const Module &module);

/// Replaces the file at `path` atomically, with external data if it needs that. Fails if a variable
/// has diverged.
void exportOnnx(const Trainer &trainer, const std::string &path);

} // namespace dropforge::runtime

#endif
