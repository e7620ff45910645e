// Average pooling by ONNX's rules, which AveragePool and QLinearAveragePool share.

#ifndef DROPFORGE_LIB_ONNX_OPS_POOLING_H
#define DROPFORGE_LIB_ONNX_OPS_POOLING_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Pools `image` as the node's attributes say. Both it and the result have their channels last.
Value buildAveragePool(Node &node, Value image);

} // namespace dropforge

#endif
