// What the converters of convolutions and pools share: windows, padding and layouts. A tap is one
// element of a window, and the grid is the output's spatial shape.
//
// ONNX keeps the channels on axis 1, and the dialect keeps them last. So each op is imported
// between two transposes, and `--df-propagate-layout` cancels those between consecutive layers.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_SLIDINGWINDOW_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_SLIDINGWINDOW_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Transposes from ONNX's layout (NCHW) to the dialect's (NHWC).
Value toChannelsLast(GraphBuilder &graph, Value value);
/// Transposes from the dialect's layout (NHWC) to ONNX's (NCHW).
Value toChannelsFirst(GraphBuilder &graph, Value value);
/// Returns the sizes between the batch axis and the channel axis.
Shape getSpatialSizes(Value channelsLast);

/// Reads an attribute of `length` integers. `lowest` is both their lower bound and their default.
SmallVector<int64_t> readIntList(Node &node, StringRef name, size_t length, int64_t lowest);
/// Reads `auto_pad`, which is "NOTSET" if it is absent or empty.
std::string readAutoPad(Node &node);
/// Returns the extent of a window of `size` taps with a `dilation`, from its first tap to its last.
int64_t getSpan(int64_t size, int64_t dilation);
/// Reads the node's strides, dilations and padding for an input with the spatial `inputSizes`. With
/// `mustFit`, requires the window to fit in the padded input.
WindowAttr readWindow(Node &node, ArrayRef<Dim> inputSizes, ArrayRef<int64_t> kernel,
                      bool mustFit = true);

/// Returns `[grid..., kernel...]`: the input coordinate along `axis` of each tap of each window. It
/// is out of range for a tap in the padding.
Value findTapCoordinates(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> grid, size_t axis);
/// Returns `[grid..., taps]`: the row-major position of each tap of each window in an image of
/// `sizes`. A tap in the padding gets the position just past the image's end.
Value findTapPositions(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> sizes,
                       ArrayRef<Dim> grid);

/// A convolution's weights, checked against the node's attributes. For a ConvTranspose they
/// describe the convolution that it transposes, so `channels` and `outputs` swap their meanings.
struct Filter {
  Filter(Node &node, Value image, Value weights);

  /// In the dialect's layout: `[kernel..., channels / groups, outputs]`.
  Value value;
  /// The numbers of groups, input channels and output channels.
  int64_t groups, channels, outputs;
  /// The window's size along each spatial axis.
  SmallVector<int64_t> kernel;
};

/// Requires `image` to have `channels` channels, and returns it with them last.
Value readImage(Node &node, Value image, int64_t channels);
/// Adds the input at `biasInput`, if the node has it, to the channels-last `result`, and transposes
/// that to ONNX's layout.
Value finishConvolution(Node &node, Value result, size_t biasInput);
/// Builds the node's convolution, with the bias at input 2. All tensors have ONNX's layout.
Value buildConvolution(Node &node, Value image, Value weights);

} // namespace dropforge

#endif
