// Concatenation by ONNX's rules, which Concat, ConcatFromSequence and an unrolled Loop share.

#ifndef DROPFORGE_LIB_ONNX_OPS_SLICING_H
#define DROPFORGE_LIB_ONNX_OPS_SLICING_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Concatenates `inputs` along `axis`, and requires their other sizes to match.
Value buildConcat(Node &node, ValueRange inputs, int64_t axis);

} // namespace dropforge

#endif
