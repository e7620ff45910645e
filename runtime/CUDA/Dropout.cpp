#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <utility>

namespace dropforge::runtime::cuda {

Dropout::Dropout(Stream &stream)
    : stream(stream),
      descriptor(cudnn().cudnnCreateDropoutDescriptor, cudnn().cudnnDestroyDropoutDescriptor),
      tensor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor),
      states(stream) {}

cudnnDropoutDescriptor_t Dropout::describe(const Call &call) {
  if (std::optional<DfKey> key = std::exchange(pendingKey, std::nullopt))
    states.begin(*key);
  states.attach(descriptor, float(std::bit_cast<double>(call["ratio"][0])),
                call.has("seed") ? call["seed"][0] : 0);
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
      fail(DF_DEVICE_FAILED,
           "this cuDNN wants a larger reserve for dropout than the module has; "
           "compile with ",
           fixIt(OptionId::cudnnDropout, "false"));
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

} // namespace dropforge::runtime::cuda
