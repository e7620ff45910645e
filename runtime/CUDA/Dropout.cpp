// Dropout and its gradient, by cuDNN. DropoutStates.h explains where the masks come from.

#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

class Dropout : public RoutineFamily<DfDropoutCall> {
public:
  Dropout(Stream &stream, DropoutStates &states)
      : handle(stream.getCudnn()), states(states),
        tensor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor) {}

  void queue(DfRoutine routine, const DfDropoutCall &call) override {
    cudnnDropoutDescriptor_t descriptor = states.describe(float(call.ratio), call.seed);
    ElementType type(call.element_type);
    // A cuDNN tensor has under 2^31 elements, so a larger buffer takes several calls.
    constexpr int64_t maxChunk = 1 << 30;
    for (int64_t first = 0; first < call.count; first += maxChunk) {
      int64_t chunk = std::min(call.count - first, maxChunk);
      cudnn().cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, type.forCudnn(), 1, 1, 1,
                                         int(chunk));
      // The compiler has planned a bit for each element, which cuDNN does not promise to suffice.
      size_t needed = 0, planned = (chunk + 31) / 32 * 4;
      cudnn().cudnnDropoutGetReserveSpaceSize(tensor, &needed);
      if (needed > planned)
        fail(DF_DEVICE_FAILED,
             "this cuDNN wants a larger reserve for dropout than the module has; "
             "compile with ",
             fixIt(OptionId::cudnnDropout, "false"));
      void *input = type.advance(call.input, first), *output = type.advance(call.output, first);
      void *reserve = static_cast<char *>(call.reserve) + first / 8;
      if (routine == DF_DROPOUT)
        cudnn().cudnnDropoutForward(handle, descriptor, tensor, input, tensor, output, reserve,
                                    planned);
      else
        cudnn().cudnnDropoutBackward(handle, descriptor, tensor, input, tensor, output, reserve,
                                     planned);
    }
  }

private:
  cudnnHandle_t handle;
  DropoutStates &states;
  Owned<cudnnTensorDescriptor_t> tensor;
};

} // namespace

std::unique_ptr<RoutineFamily<DfDropoutCall>> makeDropout(Stream &stream, DropoutStates *states) {
  return std::make_unique<Dropout>(stream, *states);
}

} // namespace dropforge::runtime::cuda
