// What the converters of RNN, GRU and LSTM share with that of ONNX Runtime's quantised LSTM.

#ifndef DROPFORGE_LIB_ONNX_OPS_RECURRENT_H
#define DROPFORGE_LIB_ONNX_OPS_RECURRENT_H

#include "dropforge/IR/RecurrentScan.h"
#include "lib/Onnx/Node.h"

namespace dropforge {

/// Reads the node's inputs and attributes. `weights` and `recurrence` stand for its inputs 1 and 2,
/// and have at least 3 axes. With `layout` set, ONNX puts the batch axis first, and this moves it
/// to where `RecurrentLayer` has it.
RecurrentLayer readRecurrentLayer(Node &node, Cell cell, Value weights, Value recurrence);
/// Turns the `results` of that layer into the node's outputs.
Outputs finishRecurrentLayer(Node &node, SmallVector<Value> results);

} // namespace dropforge

#endif
