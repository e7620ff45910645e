// Dropout2d, DropPath and stochastic depth are exported as arithmetic on a random mask.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_MASKDROPOUT_H
#define DROPFORGE_LIB_ONNX_TRAINING_MASKDROPOUT_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Takes the op whose result a dropout replaces, and the use of the tensor that it drops from.
using MaskDropoutCallback = function_ref<void(Operation *result, OpOperand &input)>;

/// Turns each `x * (random < keep) / keep` into a `df.dropout`, with `axes` where the mask is
/// broadcast. This belongs to import, since the options decide each dropout's mode.
void recognizeMaskDropouts(ImportState &state, MaskDropoutCallback onFound);

} // namespace dropforge

#endif
