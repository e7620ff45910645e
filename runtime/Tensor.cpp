#include "runtime/Tensor.h"

#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

bool Tensor::isDense() const {
  if (!strides || getBytes() == 0)
    return true;
  int64_t expected = 1;
  for (size_t axis = rank; axis-- > 0; expected *= shape[axis])
    if (shape[axis] > 1 && strides[axis] != expected)
      return false;
  return true;
}

Extent Tensor::getExtent() const {
  auto start = reinterpret_cast<uintptr_t>(data);
  if (isDense())
    return getBytes() > 0 ? Extent{start, start + getBytes()} : Extent();
  Extent extent = {start, start + df_element_size(type)};
  for (size_t axis = 0; axis < rank; ++axis) {
    uintptr_t &bound = strides[axis] < 0 ? extent.begin : extent.end;
    int64_t reach = 0;
    if (__builtin_mul_overflow(strides[axis], (shape[axis] - 1) * df_element_size(type), &reach) ||
        __builtin_add_overflow(bound, reach, &bound))
      fail(DF_INVALID_ARGUMENT, "the strides ", describeShape({strides, rank}), " of ", quote(name),
           " reach beyond all memory");
  }
  return extent;
}

bool Tensor::mayOverlapItself() const {
  if (isDense())
    return false;
  std::vector<Axis> axes = mergeAxes();
  std::ranges::sort(axes, {}, [](const Axis &axis) { return std::abs(axis.stride); });
  auto covered = int64_t(df_element_size(type));
  for (auto [size, stride] : axes) {
    if (std::abs(stride) < covered)
      return true;
    covered += std::abs(stride) * (size - 1);
  }
  return false;
}

std::vector<Tensor::Axis> Tensor::mergeAxes() const {
  std::vector<Axis> axes;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1)
      continue;
    Axis next = {shape[axis], strides[axis] * int64_t(df_element_size(type))};
    if (!axes.empty() && axes.back().stride == next.size * next.stride)
      axes.back() = {axes.back().size * next.size, next.stride};
    else
      axes.push_back(next);
  }
  return axes;
}

void copyOnHost(const Tensor &tensor, void *dense, Direction direction) {
  std::vector<Tensor::Axis> axes;
  size_t runBytes = tensor.getBytes();
  if (!tensor.isDense()) {
    axes = tensor.mergeAxes();
    runBytes = df_element_size(tensor.type);
    if (axes.back().stride == int64_t(runBytes)) {
      runBytes *= axes.back().size;
      axes.pop_back();
    }
  }
  char *next = static_cast<char *>(dense);
  auto walk = [&](auto &self, size_t axis, char *strided) -> void {
    if (axis < axes.size()) {
      for (int64_t position = 0; position < axes[axis].size; ++position)
        self(self, axis + 1, strided + position * axes[axis].stride);
      return;
    }
    direction == Direction::Gather ? std::copy_n(strided, runBytes, next)
                                   : std::copy_n(next, runBytes, strided);
    next += runBytes;
  };
  walk(walk, 0, static_cast<char *>(tensor.getData()));
}

} // namespace dropforge::runtime
