// The library routines that a module calls, as `--df-call-libraries` describes them.

#ifndef DROPFORGE_RUNTIME_CUDA_ROUTINES_H
#define DROPFORGE_RUNTIME_CUDA_ROUTINES_H

#include "dropforge/abi.h"
#include "runtime/CUDA/DropoutStates.h"
#include "runtime/Device.h"

#include <array>
#include <bit>
#include <numeric>

namespace dropforge::runtime::cuda {

/// One call's buffers and parameters.
struct Call {
  /// Empty if it has no such parameter.
  std::span<const int64_t> operator[](std::string_view name) const {
    const int64_t *next = values;
    for (const DfParameterInfo *parameter : std::span(info.parameters, info.parameter_count)) {
      if (parameter->name == name)
        return {next, size_t(parameter->count)};
      next += parameter->count;
    }
    return {};
  }
  bool has(std::string_view name) const { return !(*this)[name].empty(); }
  int64_t multiply(std::string_view name) const {
    return std::accumulate((*this)[name].begin(), (*this)[name].end(), int64_t(1),
                           std::multiplies());
  }

  std::string_view getRoutine() const { return info.kernel; }
  DfElementType getType() const { return DfElementType((*this)["type"][0]); }
  size_t getElementSize() const { return df_element_size(getType()); }
  cudnnDataType_t getCudnnType() const {
    return getType() == DF_FLOAT32   ? CUDNN_DATA_FLOAT
           : getType() == DF_FLOAT64 ? CUDNN_DATA_DOUBLE
           : getType() == DF_FLOAT16 ? CUDNN_DATA_HALF
                                     : CUDNN_DATA_BFLOAT16;
  }
  /// The libraries read a factor as a double for double data, and else as a float.
  const void *getFactor(bool isOne) const {
    static constexpr std::array<float, 2> floats = {0, 1};
    static constexpr std::array<double, 2> doubles = {0, 1};
    return getType() == DF_FLOAT64 ? static_cast<const void *>(&doubles[isOne]) : &floats[isOne];
  }
  void *getElement(size_t buffer, int64_t index) const {
    return static_cast<char *>(buffers[buffer]) + index * getElementSize();
  }
  /// The alignment common to all buffers, capped at the largest that an engine uses. A scan's steps
  /// may differ in it.
  int64_t getAlignment() const {
    uintptr_t bits = 16;
    for (void *buffer : buffers)
      bits |= reinterpret_cast<uintptr_t>(buffer);
    return int64_t(1) << std::countr_zero(bits);
  }

  const DfLaunchInfo &info;
  std::span<void *const> buffers;
  const int64_t *values;
};

/// A family of routines, with what it keeps for one stream.
class Routines {
public:
  virtual ~Routines() = default;
  virtual void queue(const Call &call) = 0;
};

std::unique_ptr<Routines> makeConvolutions(Stream &stream);
std::unique_ptr<Routines> makeProducts(Stream &stream);
std::unique_ptr<Routines> makeSoftmax(Stream &stream);

/// Each use restores one descriptor with its own ratio, which is cheap.
class Dropout : public Routines {
public:
  explicit Dropout(Stream &stream);

  void beginRun(const DfKey &key) { pendingKey = key; }
  void queue(const Call &call) override;
  /// For the call's ratio, with the run's states. It is valid until the next such call.
  cudnnDropoutDescriptor_t describe(const Call &call);

  DropoutStates &getStates() { return states; }

private:
  Stream &stream;
  Owned<cudnnDropoutDescriptor_t> descriptor;
  Owned<cudnnTensorDescriptor_t> tensor;
  DropoutStates states;
  /// The run's key until its first draw. A run that makes none, such as a trainer's evaluation,
  /// must leave the states alone.
  std::optional<DfKey> pendingKey;
};

/// A call that has a ratio needs `dropout` to exist.
std::unique_ptr<Routines> makeRecurrent(Stream &stream, std::optional<Dropout> &dropout);

} // namespace dropforge::runtime::cuda

#endif
