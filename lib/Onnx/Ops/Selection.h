// Stream compaction, which the selection ops and NonMaxSuppression share.

#ifndef DROPFORGE_LIB_ONNX_OPS_SELECTION_H
#define DROPFORGE_LIB_ONNX_OPS_SELECTION_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Returns the ascending row-major positions at which `mask` is true. Their number is a
/// data-dependent size. A prefix sum gives each true element its slot in the result, and each false
/// one gets a slot out of range, which the scatter skips.
inline Value findTrue(Node &node, Value mask) {
  GraphBuilder &graph = node.graph;
  Dim length = getElementCount(mask);
  Value flat = graph.reshape(mask, length), numbers = graph.iota(length, 0);
  Value ones = graph.toIndices(flat);
  Dim count = node.bindSize(graph.reduceAll(ReduceKind::Sum, ones));
  Value slots = graph.select(flat, graph.add(graph.cumulate(ReduceKind::Sum, ones, 0), -1),
                             graph.splatSize(length, ones));
  return graph.scatter(ScatterKind::Set, numbers, graph.filled(0, count, getElementType(numbers)),
                       slots, 0);
}

} // namespace dropforge

#endif
