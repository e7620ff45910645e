#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

class Softmax : public Routines {
public:
  explicit Softmax(Stream &stream)
      : handle(stream.getCudnn()),
        tensor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor) {}

  void queue(const Call &call) override {
    int64_t rows = call["rows"][0], length = call["rows"][1];
    if (length > INT32_MAX)
      fail(DF_RUN_FAILED, "cuDNN cannot take the softmax of a row of ", length);
    cudnnSoftmaxAlgorithm_t algorithm =
        call.has("log") ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE;
    const void *one = call.getFactor(true), *zero = call.getFactor(false);
    // On such a tensor cuDNN's other mode, CHANNEL, gives the same result much more slowly.
    // A tensor has under 2^31 elements.
    for (int64_t first = 0; first < rows && length > 0; first += INT32_MAX / length) {
      cudnn().cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, call.getCudnnType(),
                                         int(std::min(rows - first, INT32_MAX / length)),
                                         int(length), 1, 1);
      auto at = [&](size_t buffer) { return call.getElement(buffer, first * length); };
      if (call.getRoutine() == "cudnn_softmax")
        cudnn().cudnnSoftmaxForward(handle, algorithm, CUDNN_SOFTMAX_MODE_INSTANCE, one, tensor,
                                    at(0), zero, tensor, at(1));
      else
        cudnn().cudnnSoftmaxBackward(handle, algorithm, CUDNN_SOFTMAX_MODE_INSTANCE, one, tensor,
                                     at(1), tensor, at(0), zero, tensor, at(2));
    }
  }

private:
  cudnnHandle_t handle;
  Owned<cudnnTensorDescriptor_t> tensor;
};

} // namespace

std::unique_ptr<Routines> makeSoftmax(Stream &stream) { return std::make_unique<Softmax>(stream); }

} // namespace dropforge::runtime::cuda
