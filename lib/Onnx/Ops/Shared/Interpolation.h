// Reading an image between its pixels.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_INTERPOLATION_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_INTERPOLATION_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// One of the pixels along an axis that make up each sample.
struct Tap {
  Value index; ///< Whole floats, which may lie outside the axis.
  Value weight;
  Value isCounted = nullptr; ///< Null if it always is.
};
using Taps = SmallVector<Tap, 4>;

/// The weight of a pixel at a `distance`, which is linear or else Keys' cubic with that
/// coefficient.
Value weigh(GraphBuilder &graph, Value distance, std::optional<double> cubic);

/// The two or four pixels around each of the `positions`.
Taps findTaps(GraphBuilder &graph, Value positions, std::optional<double> cubic = std::nullopt);

/// Makes the pixels outside an axis of `size` read as zeros.
Taps padWithZeros(GraphBuilder &graph, Taps taps, const Dim &size);

/// Combines the weighted pixels of `image`, which is `[examples, axes..., channels]`. An index
/// outside reads the border. The taps broadcast to the shape of `examples`, which says where each
/// sample is taken, and the result has that shape and then the channels.
Value sample(GraphBuilder &graph, Value image, Value examples, ArrayRef<Taps> axes,
             BinaryKind combiner = BinaryKind::Add);

} // namespace dropforge

#endif
