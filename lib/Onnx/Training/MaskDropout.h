// Recognises dropout that a file writes as arithmetic on a random mask, which is how Dropout2d,
// DropPath and stochastic depth are exported.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_MASKDROPOUT_H
#define DROPFORGE_LIB_ONNX_TRAINING_MASKDROPOUT_H

#include "lib/Onnx/ImportState.h"

namespace dropforge {

/// Called for each dropout found, with the last op of the pattern, and the operand through which
/// the pattern reads the dropout's input.
using MaskDropoutCallback = function_ref<void(Operation *result, OpOperand &input)>;

/// Replaces each `x * (random < keep) / keep` with a `df.dropout`, whose `axes` are those along
/// which the mask is broadcast. This is part of the import and not a pass, since the import options
/// decide each dropout's mode, and the ONNX export must know which nodes to remove.
void recognizeMaskDropouts(ImportState &state, MaskDropoutCallback onFound);

} // namespace dropforge

#endif
