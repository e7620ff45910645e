// The simulated cuDNN's convolution, and its two gradients.

#include "test/cuda/stand_in/OperationGraph.h"

namespace standin {
namespace {

using enum ConvolutionTensors::Role;

/// A convolution and its two gradients visit the same triples of an input, a filter and an output
/// element. They differ only in which of the three gets the product of the other two.
struct Convolution {
  using Offsets = std::array<int64_t, 3>;

  void slide(size_t axis, Offsets at) {
    if (axis == arrays[Image].sizes.size())
      return combineChannels(at);
    for (int64_t window = 0; window < arrays[Windows].sizes[axis]; ++window)
      for (int64_t tap = 0; tap < arrays[Filter].sizes[axis]; ++tap)
        if (int64_t position = window * stride[axis - 2] + tap * dilation[axis - 2] - low[axis - 2];
            position >= 0 && position < arrays[Image].sizes[axis])
          slide(axis + 1, {at[Image] + position * arrays[Image].strides[axis],
                           at[Filter] + tap * arrays[Filter].strides[axis],
                           at[Windows] + window * arrays[Windows].strides[axis]});
  }

  void combineChannels(Offsets at) {
    int64_t outputs = arrays[Filter].sizes[0], perGroup = arrays[Filter].sizes[1];
    int64_t outputsPerGroup = outputs / (arrays[Image].sizes[1] / perGroup);
    auto find = [&](ConvolutionTensors::Role role, int64_t offset, int64_t channel) {
      return &arrays[role].values[at[role] + offset + channel * arrays[role].strides[1]];
    };
    for (int64_t output = 0; output < outputs; ++output)
      for (int64_t channel = 0; channel < perGroup; ++channel) {
        std::array element = {find(Image, 0, output / outputsPerGroup * perGroup + channel),
                              find(Filter, output * arrays[Filter].strides[0], channel),
                              find(Windows, 0, output)};
        *element[result] += *element[(result + 1) % 3] * *element[(result + 2) % 3];
      }
  }

  std::array<Array, 3> &arrays;
  ConvolutionTensors::Role result;
  Sizes stride, dilation, low;
};

} // namespace

ConvolutionTensors matchConvolution(const Shadow &operation) {
  auto read = [&](ConvolutionTensors::Role result, Name x, Name w, Name y, Name window, Name alpha,
                  Name beta) -> ConvolutionTensors {
    require(operation.scalars.at(alpha) == 1 && operation.scalars.at(beta) == 0,
            "alpha and beta are not 1 and 0");
    return {{&operation[x], &operation[w], &operation[y]}, result, &operation[window]};
  };
#define NAME(direction, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##name
#define READ(result, direction, x, w, y)                                                           \
  read(result, NAME(direction, x), NAME(direction, w), NAME(direction, y),                         \
       NAME(direction, CONV_DESC), NAME(direction, ALPHA), NAME(direction, BETA))
  switch (operation.type) {
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
    return READ(Windows, FORWARD, X, W, Y);
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
    return READ(Image, BWD_DATA, DX, W, DY);
  case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
    return READ(Filter, BWD_FILTER, X, DW, DY);
  default:
    return {};
  }
}

void convolve(const ConvolutionTensors &own, std::array<Array, 3> &arrays) {
  const Shadow &window = *own.window;
  require(window.get(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
          "this mode would flip the filter");
  Convolution convolution = {arrays, own.result,
                             window.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                             window.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                             window.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)};
  for (int64_t image = 0; image < arrays[Image].sizes[0]; ++image)
    convolution.slide(2, {image * arrays[Image].strides[0], 0, image * arrays[Windows].strides[0]});
}

} // namespace standin
