// Imports a model that is to be trained.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_IMPORTFORTRAINING_H
#define DROPFORGE_LIB_ONNX_TRAINING_IMPORTFORTRAINING_H

#include "lib/Onnx/LoadedModel.h"

namespace dropforge {

/// Chooses the model's variables, and fills `module` with:
/// - a `df.training`, which has the loss, the optimizer and the ONNX export;
/// - a `df.variable` for each parameter and running statistic;
/// - a `df.frozen` for each other large initializer, and a `df.adapter` for each adapter;
/// - `@main`, the model as evaluation runs it;
/// - `@forward`, the model in training mode, from which passes derive the backward pass.
void importForTraining(ModuleOp module, LoadedModel &model, ImportOptions options);

} // namespace dropforge

#endif
