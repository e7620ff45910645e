// How the converters of ONNX Runtime's fused ops read their inputs. Each refusal names the input.

#ifndef DROPFORGE_LIB_ONNX_OPS_CONTRIB_INPUTS_H
#define DROPFORGE_LIB_ONNX_OPS_CONTRIB_INPUTS_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Reads the input at `position`, which must have exactly `rank` axes.
Value readOfRank(Node &node, size_t position, int64_t rank);
/// Reads the input at `position`, which must hold floats and have exactly `rank` axes.
Value readFloatsOfRank(Node &node, size_t position, int64_t rank);
/// Reads the floats at `position`, which must have one element for each index of the last axis of
/// `like`, in the element type of that.
Value readRow(Node &node, size_t position, Value like);
/// Adds the row at `position` to `x`, if the node has it.
Value addBias(Node &node, Value x, size_t position);
/// Looks up rows of the matrix `table`. Unlike in a Gather, a negative index fails the run too.
/// `what` names an index in the message.
Value lookUpRows(GraphBuilder &graph, Value table, Value indices, StringRef what);
/// Reads the attribute `name`, which counts heads or groups.
int64_t readCount(Node &node, StringRef name);
/// Reads a float attribute that has no default in its schema.
double readFloatOr(Node &node, StringRef name, double absent);
/// Reads an attention's `scale`, for which 0 stands for the default.
std::optional<double> readAttentionScale(Node &node);
/// Reads an `attention_bias` for scores of `shape`. Only its batch and its heads may broadcast.
Value readAttentionBias(Node &node, size_t position, ArrayRef<Dim> shape);

} // namespace dropforge

#endif
