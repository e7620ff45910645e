// What the files of the simulated cuDNN's graph API share. The real library checks each descriptor
// and makes the plans. The stand-in keeps a shadow copy of all that was set, and computes from
// that.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_OPERATIONGRAPH_H
#define DROPFORGE_TEST_CUDA_STAND_IN_OPERATIONGRAPH_H

#include "test/cuda/stand_in/Cudnn.h"

#include <array>
#include <memory>

namespace standin {

using Sizes = std::vector<int64_t>;
using Name = cudnnBackendAttributeName_t;

/// The attributes that have been set on one of the real library's descriptors.
struct Shadow {
  const Shadow &operator[](Name name) const { return *parts.at(name).at(0); }
  int64_t get(Name name) const { return numbers.at(name).at(0); }
  /// Whether a boolean attribute is set, and true.
  bool is(Name name) const { return numbers.contains(name) && get(name) != 0; }

  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t real;
  std::map<Name, Sizes> numbers = {};
  std::map<Name, double> scalars = {};
  std::map<Name, std::vector<std::shared_ptr<const Shadow>>> parts = {};
};

/// The value of a graph's tensor. It is row-major, whatever the tensor's strides are.
struct Array {
  explicit Array(const Shadow &tensor);

  Sizes sizes, strides;
  std::vector<double> values;
};

/// The three tensors of a convolution or of one of its gradients, of which it writes `result`.
struct ConvolutionTensors {
  enum Role : uint8_t { Image, Filter, Windows };
  std::array<const Shadow *, 3> tensors;
  Role result;
  const Shadow *window;
};
/// `tensors[0]` is null if the operation is none of those.
ConvolutionTensors matchConvolution(const Shadow &operation);
/// `arrays[own.result]` starts as zeros.
void convolve(const ConvolutionTensors &own, std::array<Array, 3> &arrays);

/// Gives the work of an operation graph on the buffers of a variant pack. It reads the tensors that
/// are passed by value now, as cuDNN does.
std::function<void()> bindGraph(const Shadow &graph, const Shadow &pack, bool roundsToTf32);

} // namespace standin

#endif
