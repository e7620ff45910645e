// What the converters of ONNX's normalisations share with those of ONNX Runtime's.

#ifndef DROPFORGE_LIB_ONNX_OPS_NORMALIZATION_H
#define DROPFORGE_LIB_ONNX_OPS_NORMALIZATION_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// `1 / sqrt(variance + epsilon)`
Value buildInverseDeviation(GraphBuilder &graph, Value variance, double epsilon);
/// `1 / sqrt(mean(x^2) + epsilon)` over the axes from `axis` on, which keep a size of 1.
Value buildInverseRms(GraphBuilder &graph, Value x, int64_t axis, double epsilon);
/// Reads the attribute `name`, a number of groups that must divide the `channels`.
int64_t readGroupCount(Node &node, StringRef name, const Dim &channels);
/// Splits each example of `input` into `groups` of channels, and normalises each group. The node's
/// inputs 1 and 2 are the scale and the bias, and have `parts` elements: one for each channel, or
/// one for each group.
Value buildGroupNorm(Node &node, Value input, const Dim &groups, const Dim &parts);

} // namespace dropforge

#endif
