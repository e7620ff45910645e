// Exporters compute shapes inside the graph. This follows those computations at import.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_SHAPEARITHMETIC_H
#define DROPFORGE_LIB_ONNX_SHAPES_SHAPEARITHMETIC_H

#include "lib/Onnx/Shapes/ShapeFacts.h"

namespace dropforge {

/// The elements of a small integer tensor that is a constant or a `df.dim`.
std::optional<Shape> matchDims(Value value, const ShapeFacts &facts);

/// The same for any integer or boolean tensor of a static shape. Late symbols stand for the
/// elements that only a run can tell.
Shape traceDims(Value value, ShapeFacts &facts);

/// If `op` computes a small tensor from known ones, builds it as a constant or a `df.dim`.
/// Otherwise returns null.
Value foldShapeArithmetic(Operation *op, GraphBuilder &graph, ShapeFacts &facts);

} // namespace dropforge

#endif
