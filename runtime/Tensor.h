// A tensor with its place in memory, and the arithmetic of its strides.

#ifndef DROPFORGE_RUNTIME_TENSOR_H
#define DROPFORGE_RUNTIME_TENSOR_H

#include "dropforge/runtime.h"

#include <span>
#include <vector>

namespace dropforge::runtime {

/// A range of addresses.
struct Extent {
  bool overlaps(const Extent &other) const { return begin < other.end && other.begin < end; }

  uintptr_t begin = 0, end = 0;
};

/// The runtime's form of a `DfTensorView`. The methods need a tensor whose shape has been checked.
struct Tensor : DfTensor {
  struct Axis {
    int64_t size, stride; ///< The stride counts bytes.
  };

  void *getData() const { return const_cast<void *>(data); }
  size_t getBytes() const { return df_tensor_size(this); }
  bool isDense() const;
  /// From the lowest element to the highest, and empty if there are none. Fails on an overflow.
  Extent getExtent() const;
  /// Whether the strides may give two elements the same address.
  bool mayOverlapItself() const;
  /// The fewest axes that list the elements of a tensor with strides, in row-major order.
  std::vector<Axis> mergeAxes() const;

  bool isOnGpu = false;
  const int64_t *strides = nullptr; ///< In elements. Null means dense and row-major.
  bool isCallersBuffer = false;     ///< For an output. If false, the session has allocated it.
};

using Tensors = std::span<const Tensor>;

/// Which way a copy goes between a strided tensor and a dense buffer.
enum class Direction : uint8_t { Gather, Scatter };

/// Copies between `tensor` and `dense`, which are both on the host.
void copyOnHost(const Tensor &tensor, void *dense, Direction direction);

} // namespace dropforge::runtime

#endif
