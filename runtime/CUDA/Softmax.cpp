// Softmax, log-softmax and their gradients, by cuDNN. Only modules from before format 1.2 call
// these: the compiler now generates a kernel, into which it can fuse other ops.

#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

class Softmax : public RoutineFamily<DfSoftmaxCall> {
public:
  explicit Softmax(Stream &stream)
      : handle(stream.getCudnn()),
        tensor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor) {}

  void queue(DfRoutine routine, const DfSoftmaxCall &call) override {
    if (call.columns > INT32_MAX)
      fail(DF_RUN_FAILED, "cuDNN cannot take the softmax of a row of ", call.columns);
    if (call.columns == 0)
      return;
    ElementType type(call.element_type);
    cudnnSoftmaxAlgorithm_t algorithm = call.is_log ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE;
    // Each row is an image of one pixel. On those, CHANNEL gives the same result much more slowly.
    constexpr cudnnSoftmaxMode_t mode = CUDNN_SOFTMAX_MODE_INSTANCE;
    // A cuDNN tensor has under 2^31 elements, so a larger matrix takes several calls.
    int64_t maxRows = INT32_MAX / call.columns;
    for (int64_t first = 0; first < call.rows; first += maxRows) {
      cudnn().cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, type.forCudnn(),
                                         int(std::min(call.rows - first, maxRows)),
                                         int(call.columns), 1, 1);
      auto at = [&](const void *buffer) { return type.advance(buffer, first * call.columns); };
      if (routine == DF_SOFTMAX)
        cudnn().cudnnSoftmaxForward(handle, algorithm, mode, type.getAlpha(), tensor,
                                    at(call.input), type.getBeta(), tensor, at(call.output));
      else
        cudnn().cudnnSoftmaxBackward(handle, algorithm, mode, type.getAlpha(), tensor,
                                     at(call.output), tensor, at(call.output_gradient),
                                     type.getBeta(), tensor, at(call.input_gradient));
    }
  }

private:
  cudnnHandle_t handle;
  Owned<cudnnTensorDescriptor_t> tensor;
};

} // namespace

std::unique_ptr<RoutineFamily<DfSoftmaxCall>> makeSoftmax(Stream &stream) {
  return std::make_unique<Softmax>(stream);
}

} // namespace dropforge::runtime::cuda
