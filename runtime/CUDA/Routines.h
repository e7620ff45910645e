// The families of library routines, and the helpers that they share. abi.h says what each routine
// computes.

#ifndef DROPFORGE_RUNTIME_CUDA_ROUTINES_H
#define DROPFORGE_RUNTIME_CUDA_ROUTINES_H

#include "dropforge/abi.h"
#include "runtime/CUDA/DropoutStates.h"

#include <array>
#include <bit>

namespace dropforge::runtime::cuda {

/// The routines that take the same struct `Call`: an operation and its gradients.
template <typename Call>
class RoutineFamily {
public:
  virtual ~RoutineFamily() = default;
  /// Queues the call on the family's stream, whose context must be current.
  virtual void queue(DfRoutine routine, const Call &call) = 0;
};

std::unique_ptr<RoutineFamily<DfMatMulCall>> makeMatMul(Stream &stream);
std::unique_ptr<RoutineFamily<DfConvCall>> makeConvolution(Stream &stream);
std::unique_ptr<RoutineFamily<DfAttentionCall>> makeAttention(Stream &stream);
std::unique_ptr<RoutineFamily<DfSoftmaxCall>> makeSoftmax(Stream &stream);
std::unique_ptr<RoutineFamily<DfDropoutCall>> makeDropout(Stream &stream, DropoutStates *states);
/// `states` may be null if no call has dropout between its layers.
std::unique_ptr<RoutineFamily<DfRnnCall>> makeRecurrent(Stream &stream, DropoutStates *states);

/// A call's `element_type`, in the forms that the libraries want.
class ElementType {
public:
  explicit ElementType(int64_t number) : type(DfElementType(number)) {}

  size_t getBytes() const { return df_element_size(type); }
  cudnnDataType_t forCudnn() const {
    return type == DF_FLOAT32   ? CUDNN_DATA_FLOAT
           : type == DF_FLOAT64 ? CUDNN_DATA_DOUBLE
           : type == DF_FLOAT16 ? CUDNN_DATA_HALF
                                : CUDNN_DATA_BFLOAT16;
  }
  cudaDataType_t forCublas() const {
    return type == DF_FLOAT32   ? CUDA_R_32F
           : type == DF_FLOAT64 ? CUDA_R_64F
           : type == DF_FLOAT16 ? CUDA_R_16F
                                : CUDA_R_16BF;
  }

  /// The libraries compute `alpha * result + beta * old contents`. Alpha is always 1.
  const void *getAlpha() const { return getScalar(1); }
  /// With a beta of 0, the old contents are never read.
  const void *getBeta(bool addsOld = false) const { return getScalar(addsOld); }

  /// The address of element `index` of a buffer.
  void *advance(const void *buffer, int64_t index) const {
    return static_cast<char *>(const_cast<void *>(buffer)) + index * getBytes();
  }

private:
  /// The libraries read a scalar as a double for float64 data, and as a float for any other.
  const void *getScalar(size_t value) const {
    static constexpr std::array<float, 2> floats = {0, 1};
    static constexpr std::array<double, 2> doubles = {0, 1};
    return type == DF_FLOAT64 ? static_cast<const void *>(&doubles[value]) : &floats[value];
  }

  DfElementType type;
};

/// The alignment common to all `buffers`, capped at the largest that a library makes use of. It can
/// change between the iterations of a loop, which passes slices of one buffer.
inline int64_t findAlignment(std::initializer_list<const void *> buffers) {
  uintptr_t bits = 16;
  for (const void *buffer : buffers)
    bits |= reinterpret_cast<uintptr_t>(buffer);
  return int64_t(1) << std::countr_zero(bits);
}

} // namespace dropforge::runtime::cuda

#endif
