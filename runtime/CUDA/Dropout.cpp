#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <utility>

namespace dropforge::runtime::cuda {

Dropout::Dropout(Stream &stream)
    : stream(stream),
      descriptor(cudnn().cudnnCreateDropoutDescriptor, cudnn().cudnnDestroyDropoutDescriptor),
      tensor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor) {
  size_t size = 0;
  cudnn().cudnnDropoutGetStatesSize(stream.getCudnn(), &size);
  states = stream.allocate(size);
}

void Dropout::beginRun(const DfKey &key) {
  current = key;
  isFirstOfRun = true;
}

cudnnDropoutDescriptor_t Dropout::describe(const Call &call) {
  auto ratio = float(std::bit_cast<double>(call["ratio"][0]));
  if (std::exchange(isFirstOfRun, false) && !isSeededFor(current)) {
    constexpr uint64_t golden = 0x9e3779b97f4a7c15;
    uint64_t seed = current.seed + golden * (current.stream + (current.step << 32));
    cudnn().cudnnSetDropoutDescriptor(descriptor, stream.getCudnn(), ratio, states.getData(),
                                      states.getSize(), seed);
    stream.wait();
    seeded = current;
  }
  cudnn().cudnnRestoreDropoutDescriptor(descriptor, stream.getCudnn(), ratio, states.getData(),
                                        states.getSize(), 0);
  return descriptor;
}

void Dropout::queue(const Call &call) {
  describe(call);

  // A tensor has under 2^31 elements, and the reserve has a bit for each.
  constexpr int64_t largestPart = 1 << 30;
  bool isForward = call.getRoutine() == "cudnn_dropout";
  for (int64_t first = 0, count = call["count"][0]; first < count; first += largestPart) {
    int64_t part = std::min(count - first, largestPart);
    size_t needed = 0, planned = (part + 31) / 32 * 4;
    cudnn().cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, call.getCudnnType(), 1, 1, 1,
                                       int(part));
    cudnn().cudnnDropoutGetReserveSpaceSize(tensor, &needed);
    if (needed > planned)
      fail(DF_DEVICE_FAILED, "this cuDNN wants a larger reserve for dropout than the module has; "
                             "compile with --no-cudnn-dropout");
    void *input = call.getElement(0, first), *output = call.getElement(isForward ? 1 : 2, first);
    void *reserve = static_cast<char *>(call.buffers[isForward ? 2 : 1]) + first / 8;
    if (isForward)
      cudnn().cudnnDropoutForward(stream.getCudnn(), descriptor, tensor, input, tensor, output,
                                  reserve, planned);
    else
      cudnn().cudnnDropoutBackward(stream.getCudnn(), descriptor, tensor, input, tensor, output,
                                   reserve, planned);
  }
}

std::string Dropout::describeOrigin(const DfKey &key) const {
  return stream.getGpuName() + ", cuDNN " + std::to_string(cudnn().cudnnGetVersion.unchecked()) +
         ", stream " + std::to_string(key.stream);
}

std::optional<Device::DropoutStates> Dropout::save(const DfKey &key) const {
  if (!isSeededFor(key))
    return std::nullopt;
  std::string bytes(states.getSize(), '\0');
  stream.copyOut(bytes.data(), states.getData(), bytes.size());
  return Device::DropoutStates{describeOrigin(key), bytes};
}

void Dropout::restore(const DfKey &key, const std::optional<Device::DropoutStates> &saved) {
  seeded.reset();
  if (!saved || saved->origin != describeOrigin(key) || saved->bytes.size() != states.getSize())
    return;
  stream.copyIn(states.getData(), saved->bytes.data(), saved->bytes.size());
  seeded = key;
}

} // namespace dropforge::runtime::cuda
