// Writes a trained model as an ONNX file.
//
// The module holds the file's bytes with each variable's data left out. So an export only splices
// the current values in, and the runtime needs no protobuf library.

#ifndef DROPFORGE_RUNTIME_TRAINING_EXPORTONNX_H
#define DROPFORGE_RUNTIME_TRAINING_EXPORTONNX_H

#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

/// Replaces the file at `path` atomically. Fails if a variable has diverged.
void exportOnnx(const Trainer &trainer, const std::string &path);

} // namespace dropforge::runtime

#endif
