// Turns inputs and outputs of an imported model into the state of IR/SessionState.h.

#ifndef DROPFORGE_LIB_ONNX_STATE_KEEPSTATE_H
#define DROPFORGE_LIB_ONNX_STATE_KEEPSTATE_H

#include "lib/Onnx/State/StateShapes.h"

namespace dropforge {

/// Moves the arguments and the results of the `pairs` to the end of each function of `module`, and
/// gives them the stored layout. A variant in which an output has another rank than its state is
/// erased, since no run could follow one of its own.
void keepState(ModuleOp module, const Signature &signature, ArrayRef<StatePair> pairs);

} // namespace dropforge

#endif
