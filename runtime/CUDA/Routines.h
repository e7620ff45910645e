// The library routines that a module calls, as `--df-call-libraries` describes them.

#ifndef DROPFORGE_RUNTIME_CUDA_ROUTINES_H
#define DROPFORGE_RUNTIME_CUDA_ROUTINES_H

#include "dropforge/abi.h"
#include "runtime/CUDA/Stream.h"
#include "runtime/Device.h"

#include <array>
#include <bit>
#include <map>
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
  /// What all buffers have, up to the most that an engine asks for. A scan's steps may differ in
  /// it.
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

/// A plan is chosen once for each routine, set of parameters and alignment.
template <typename Plan>
class PlanCache {
public:
  const Plan &find(const Call &call, auto choose) {
    key = {std::bit_cast<int64_t>(&call.info), call.getAlignment()};
    for (const DfParameterInfo *parameter :
         std::span(call.info.parameters, call.info.parameter_count))
      key.insert(key.end(), call[parameter->name].begin(), call[parameter->name].end());
    auto found = plans.find(key);
    return (found != plans.end() ? found : plans.emplace(key, choose()).first)->second;
  }

private:
  std::vector<int64_t> key;
  std::map<std::vector<int64_t>, Plan> plans;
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

/// Seeding the states is very slow, so that happens once for each seed. Every use only restores the
/// descriptor, with its own ratio.
class Dropout : public Routines {
public:
  explicit Dropout(Stream &stream);

  void beginRun(const DfKey &key);
  void queue(const Call &call) override;
  /// For the call's ratio, with the shared states. It is valid until the next such call.
  cudnnDropoutDescriptor_t describe(const Call &call);

  std::optional<Device::DropoutStates> save(const DfKey &key) const;
  void restore(const DfKey &key, const std::optional<Device::DropoutStates> &saved);

private:
  /// A key at step 0 has just been seeded, perhaps with the seed that it had before.
  bool isSeededFor(const DfKey &key) const {
    return seeded && seeded->seed == key.seed && seeded->stream == key.stream && key.step > 0;
  }
  std::string describeOrigin(const DfKey &key) const;

  Stream &stream;
  Owned<cudnnDropoutDescriptor_t> descriptor;
  Owned<cudnnTensorDescriptor_t> tensor;
  Block states;
  DfKey current = {};
  bool isFirstOfRun = false;
  std::optional<DfKey> seeded;
};

/// A call that has a ratio needs `dropout` to exist.
std::unique_ptr<Routines> makeRecurrent(Stream &stream, std::optional<Dropout> &dropout);

} // namespace dropforge::runtime::cuda

#endif
