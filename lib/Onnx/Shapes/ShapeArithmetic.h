// Symbolic evaluation of shape computations.
//
// Exporters compute shapes inside the graph, with chains such as Shape, Gather, Mul, Concat and
// Reshape. The importer evaluates each such node as soon as it is converted, with a `Dim` for each
// element of a small integer tensor. The chain collapses to a constant or one `df.dim`, and the
// Reshape's result gets a type such as `[batch, seq, 4, 12]`. No kernel is left for it.
//
// Where a shape depends on a tensor's contents, the chain cannot collapse. `traceDims` then walks
// it backwards, and gives data-dependent symbols to only the elements that need them.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_SHAPEARITHMETIC_H
#define DROPFORGE_LIB_ONNX_SHAPES_SHAPEARITHMETIC_H

#include "lib/Onnx/Shapes/ShapeFacts.h"

namespace dropforge {

/// Returns the elements of an integer tensor, if it is a `df.dim` or a constant that is small or
/// 1-D.
std::optional<Shape> matchDims(Value value, const ShapeFacts &facts);

/// Returns the elements of any integer or boolean tensor that has a static shape. An element that
/// is known only at run time is bound to a data-dependent symbol.
Shape traceDims(Value value, ShapeFacts &facts);

/// If `op` computes a small tensor from constants and `df.dim`s, builds its result as a constant or
/// a `df.dim`, and returns that. Otherwise returns null.
Value foldShapeArithmetic(Operation *op, GraphBuilder &graph, ShapeFacts &facts);

} // namespace dropforge

#endif
