// Linear and cubic interpolation between an image's pixels, which Resize, GridSample, DeformConv
// and RoiAlign share.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_INTERPOLATION_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_INTERPOLATION_H

#include "dropforge/IR/GraphBuilder.h"

namespace dropforge {

/// One of the pixels along an axis that contribute to a sample. Each field is a tensor with an
/// element for each sample.
struct Tap {
  /// The pixel's index, as a float that is a whole number. It may lie outside the axis.
  Value index;
  Value weight;
  /// A mask that is false where the tap contributes 0. Null if it always contributes.
  Value isCounted = nullptr;
};
using Taps = SmallVector<Tap, 4>;

/// Returns the weight of a pixel at `distance` from the sample. The filter is linear, or Keys'
/// cubic convolution kernel with the coefficient `cubic`.
Value getFilterWeight(GraphBuilder &graph, Value distance, std::optional<double> cubic);

/// Returns the taps around each of the `positions`: two for linear interpolation, four for cubic.
Taps findTaps(GraphBuilder &graph, Value positions, std::optional<double> cubic = std::nullopt);

/// Makes the pixels outside an axis of `size` read as zeros.
Taps padWithZeros(GraphBuilder &graph, Taps taps, const Dim &size);

/// Samples `image`, which is `[examples, spatial..., channels]`, given the taps along each of its
/// spatial `axes`. `examples` holds the example that each sample reads, and the taps broadcast to
/// its shape. The result has that shape, followed by the channels. `combiner` combines the weighted
/// pixels of a sample, and an index outside the image reads the nearest edge.
Value sampleImage(GraphBuilder &graph, Value image, Value examples, ArrayRef<Taps> axes,
                  BinaryKind combiner = BinaryKind::Add);

} // namespace dropforge

#endif
