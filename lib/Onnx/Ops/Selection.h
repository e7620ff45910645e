// Keeping the elements that a mask chooses.

#ifndef DROPFORGE_LIB_ONNX_OPS_SELECTION_H
#define DROPFORGE_LIB_ONNX_OPS_SELECTION_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// The ascending row-major positions at which `mask` is true. Their number is late.
inline Value findTrue(Node &node, Value mask) {
  GraphBuilder &graph = node.graph;
  Dim length = getElementCount(mask);
  Value flat = graph.reshape(mask, length), numbers = graph.iota(length, 0);
  Value ones = graph.toIndices(flat);
  Dim count = node.findSize(graph.reduceAll(ReduceKind::Sum, ones));
  Value slots = graph.select(flat, graph.add(graph.cumulate(ReduceKind::Sum, ones, 0), -1),
                             graph.splatSize(length, ones));
  return graph.scatter(ScatterKind::Set, numbers, graph.filled(0, count, getElementType(numbers)),
                       slots, 0);
}

} // namespace dropforge

#endif
