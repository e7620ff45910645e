#include "runtime/Execution/OutputBuffers.h"

#include "runtime/Execution/Arguments.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <cstring>

namespace dropforge::runtime {

constexpr const char *dataDependentAdvice =
    "an output whose shape depends on the inputs' values must be left to the session";

void checkMemory(const Device &device, const Tensor &tensor, const char *role) {
  if (tensor.isOnGpu && device.isHost())
    fail(DF_INVALID_ARGUMENT, role, " ", quote(tensor.name),
         " is on a GPU, but the module is for a CPU; copy it to the host, or compile with ",
         fixIt(OptionId::target, "cuda"));
  if (!findByteSize(tensor))
    fail(DF_INVALID_ARGUMENT, role, " ", quote(tensor.name), " is too large for any memory");
  if (Extent extent = tensor.getExtent(); extent.end > extent.begin && !device.isHost())
    device.getInterop()->checkMemory(tensor, role);
}

static const DfTensorInfo &findOutput(std::span<const DfTensorInfo *const> outputs,
                                      const char *name) {
  if (!name)
    fail(DF_INVALID_ARGUMENT, "an output's buffer has no name");
  for (const DfTensorInfo *output : outputs)
    if (std::strcmp(output->name, name) == 0)
      return *output;
  std::vector<std::string> known;
  for (const DfTensorInfo *output : outputs)
    known.emplace_back(output->name);
  fail(DF_INVALID_ARGUMENT, "the model has ", text::describeUnknown("output", name, known));
}

void checkOutputBuffers(const Device &device, std::span<const DfTensorInfo *const> outputs,
                        Tensors buffers) {
  for (size_t index = 0; const Tensor &buffer : buffers) {
    checkTensor(buffer, findOutput(outputs, buffer.name), "output");
    checkMemory(device, buffer, "output");
    if (buffer.mayOverlapItself())
      fail(DF_INVALID_ARGUMENT, "output ", quote(buffer.name), " has the strides ",
           describeShape({buffer.strides, buffer.rank}), ", so its elements may overlap");
    for (const Tensor &earlier : buffers.first(index++)) {
      if (std::strcmp(earlier.name, buffer.name) == 0)
        fail(DF_INVALID_ARGUMENT, "output ", quote(buffer.name), " is given twice");
      if (earlier.getExtent().overlaps(buffer.getExtent()))
        fail(DF_INVALID_ARGUMENT, "the buffers of outputs ", quote(earlier.name), " and ",
             quote(buffer.name), " overlap");
    }
  }
}

const Tensor *findOutputBuffer(Tensors buffers, const DfTensor &output) {
  auto buffer = std::ranges::find(buffers, std::string_view(output.name), &Tensor::name);
  if (buffer == buffers.end())
    return nullptr;
  std::span wanted(output.shape, output.rank), given(buffer->shape, buffer->rank);
  if (std::ranges::equal(wanted, given))
    return &*buffer;
  // The plan gives no elements to an output of data-dependent shape.
  if (df_tensor_size(&output) == 0)
    fail(DF_INVALID_ARGUMENT, "the buffer of output ", quote(output.name), " has shape ",
         describeShape(given), ", which does not follow from the inputs' shapes; ",
         dataDependentAdvice);
  fail(DF_INVALID_ARGUMENT, "output ", quote(output.name), " has shape ", describeShape(wanted),
       " in this run, but its buffer has ", describeShape(given));
}

void *askCallerForBuffer(const OutputPlaces &places, size_t index, const DfTensor &output) {
  DfTensor wanted = {output.name, output.type, output.rank, output.shape, nullptr};
  void *data = places.allocate(places.context, index, &wanted);
  if (!data && df_tensor_size(&wanted) > 0)
    fail(DF_OUT_OF_RESOURCES, "the caller has given no memory for output ", quote(output.name),
         " of shape ", describeShape({output.shape, output.rank}));
  if (reinterpret_cast<uintptr_t>(data) % df_element_size(output.type) != 0)
    fail(DF_INVALID_ARGUMENT, "the caller's memory for output ", quote(output.name),
         " is not aligned for its type");
  return data;
}

void refuseDataDependentBuffer(const DfTensor &output) {
  fail(DF_INVALID_ARGUMENT, "output ", quote(output.name), " has a buffer, but ",
       dataDependentAdvice);
}

} // namespace dropforge::runtime
