#include "runtime/Execution/Lane.h"

namespace dropforge::runtime {

static Tensors adoptViews(std::span<const DfTensorView> views, std::vector<Tensor> &tensors) {
  tensors.clear();
  for (const DfTensorView &view : views)
    tensors.push_back({view.tensor, view.memory == DF_GPU_MEMORY, view.strides});
  return tensors;
}

Tensors Lane::adopt(const DfTensor *tensors, size_t count) {
  inputs.clear();
  for (const DfTensor &tensor : std::span(tensors, count))
    inputs.push_back({tensor});
  return inputs;
}

Tensors Lane::adoptInputs(const DfBinding &binding) {
  instance.callerStream = CallerStream(binding.cuda_stream);
  return adoptViews({binding.inputs, binding.input_count}, inputs);
}

OutputPlaces Lane::adoptOutputs(const DfBinding &binding) {
  return {adoptViews({binding.outputs, binding.output_count}, outputs),
          binding.output_memory == DF_GPU_MEMORY};
}

} // namespace dropforge::runtime
