// What convolutions and pools share. ONNX keeps channels on axis 1 and df keeps them last, so each
// op comes between two transposes, which `--df-propagate-layout` cancels.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_SLIDINGWINDOW_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_SLIDINGWINDOW_H

#include "lib/Onnx/Node.h"

namespace dropforge {

Value toChannelsLast(GraphBuilder &graph, Value value);
Value toChannelsFirst(GraphBuilder &graph, Value value);
Shape getSpatialSizes(Value channelsLast);

/// An attribute of `length` numbers, which are at least `lowest`, and are that by default.
SmallVector<int64_t> getList(Node &node, StringRef name, size_t length, int64_t lowest);
std::string readAutoPad(Node &node);
/// How many positions lie between the first tap and the last, both included.
int64_t getSpan(int64_t size, int64_t dilation);
WindowAttr readWindow(Node &node, ArrayRef<Dim> inputSizes, ArrayRef<int64_t> kernel, bool ceil);

/// `[grid..., taps...]`: where along one axis each tap of each window lies.
Value findTapCoordinates(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> grid, size_t axis);
/// `[grid..., taps]`: the same as row-major positions in `sizes`. Padding is one past the last.
Value findTapPositions(GraphBuilder &graph, WindowAttr window, ArrayRef<Dim> sizes,
                       ArrayRef<Dim> grid);

/// The weights of a convolution, or of the one that a ConvTranspose undoes.
struct Filter {
  Filter(Node &node, Value image, Value weights);

  Value value;
  int64_t groups, channels, outputs;
  SmallVector<int64_t> kernel;
};

/// Requires that many channels, and puts them last.
Value readImage(Node &node, Value image, int64_t channels);
/// Takes ONNX's layouts and the node's attributes, and gives a result with its channels last.
Value buildConv(Node &node, Value image, Value weights);
/// Adds the bias, if the node has that input, and goes back to ONNX's layout.
Value finishConvolution(Node &node, Value result, size_t biasInput);

} // namespace dropforge

#endif
