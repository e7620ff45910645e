#include "plugin/Kernel.h"

#include "lib/Support/Text.h"
#include "plugin/HostThreads.h"

#include <algorithm>
#include <cstring>

namespace dropforge::plugin {
namespace {

size_t findPosition(const std::vector<Ort::ConstValueInfo> &values, const std::string &name) {
  auto found = std::ranges::find_if(
      values, [&](Ort::ConstValueInfo value) { return value && value.GetName() == name; });
  if (found == values.end())
    throw std::runtime_error("ONNX Runtime has not connected " + text::quote(name) +
                             " to Dropforge's partition");
  return found - values.begin();
}

} // namespace

/// What the runtime's callback needs of one run.
struct Kernel::Run {
  /// Gives null after a failure.
  Ort::UnownedValue getOutput(size_t index, const DfTensor &output) {
    try {
      return context.GetOutput(kernel.outputPositions[index], output.shape, output.rank);
    } catch (const std::exception &) {
      failure = std::current_exception();
      return Ort::UnownedValue(nullptr);
    }
  }

  static void *allocateOutput(void *self, size_t index, const DfTensor *output) {
    Ort::UnownedValue value = static_cast<Run *>(self)->getOutput(index, *output);
    return value ? value.GetTensorMutableRawData() : nullptr;
  }

  void copyOutput(size_t index, const DfTensor &output) {
    if (Ort::UnownedValue value = getOutput(index, output); value && value.GetTensorSizeInBytes())
      std::memcpy(value.GetTensorMutableRawData(), output.data, value.GetTensorSizeInBytes());
  }

  const Kernel &kernel;
  Ort::KernelContext context;
  /// Why ONNX Runtime gave no memory, as when a bound output has another shape.
  std::exception_ptr failure = nullptr;
};

Kernel::Kernel(PartitionModel source, std::shared_ptr<const KeptWeights> kept, Signature signature,
               const LoadedModule &module, const SessionContext &context, uint32_t number)
    : OrtNodeComputeInfo{}, model(std::move(source)), weights(std::move(kept)),
      specialisations(model, *weights, context, number, std::move(signature), module),
      fallback(model, *weights), log(context.log) {
  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo *, OrtNodeComputeContext *, void **state) -> OrtStatus * {
    *state = nullptr;
    return nullptr;
  };
  ReleaseState = [](OrtNodeComputeInfo *, void *) {};
  Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *context) {
    return catchAsStatus([&] { static_cast<Kernel *>(self)->compute(context); });
  };
}

void Kernel::connect(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> inputs = node.GetInputs(), outputs = node.GetOutputs();
  for (const std::string &name : model.inputNames)
    inputPositions.push_back(findPosition(inputs, name));
  for (const std::string &name : model.outputNames)
    outputPositions.push_back(findPosition(outputs, name));
}

void Kernel::compute(OrtKernelContext *context) {
  Run run = {*this, Ort::KernelContext(context)};
  std::vector<DfTensorView> inputs(inputPositions.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    Ort::ConstValue value = run.context.GetInput(inputPositions[index]);
    DfTensor &tensor = inputs[index].tensor;
    ONNXTensorElementDataType type = {};
    Ort::ThrowOnError(Ort::GetApi().GetTensorElementTypeAndShapeDataReference(
        value, &type, &tensor.shape, &tensor.rank));
    tensor.name = model.inputNames[index].c_str();
    tensor.type = DfElementType(type);
    tensor.data = value.GetTensorRawData();
  }
  const Specialisation &chosen = specialisations.get(inputs);
  if (!chosen.session)
    return computeWithFallback(run.context, chosen.refusal);

  DfRequest request = {};
  request.binding.inputs = inputs.data();
  request.binding.input_count = inputs.size();
  // An output's shape is final once ONNX Runtime has allocated it. So a module that may yet hand
  // the run to the fallback keeps its outputs until it is done.
  request.allocate_output = chosen.assumesRanks ? nullptr : Run::allocateOutput;
  std::vector<DfBuffer *> kept(chosen.assumesRanks ? outputPositions.size() : 0);
  request.context = &run;
  currentRun = context;
  DfError error;
  DfStatus status = df_session_serve(chosen.session.get(), &request,
                                     kept.empty() ? nullptr : kept.data(), &error);
  for (size_t index = 0; index < kept.size() && status == DF_OK; ++index) {
    run.copyOutput(index, *df_buffer_tensor(kept[index]));
    df_buffer_release(kept[index]);
  }
  if (run.failure)
    std::rethrow_exception(run.failure);
  if (status == DF_INVALID_ARGUMENT || status == DF_RUN_FAILED)
    computeWithFallback(run.context, error.message);
  else if (status != DF_OK)
    throw std::runtime_error(error.message);
}

void Kernel::computeWithFallback(Ort::KernelContext context, const std::string &refusal) {
  std::vector<const OrtValue *> inputs;
  inputs.reserve(inputPositions.size());
  for (size_t position : inputPositions)
    inputs.push_back(context.GetInput(position));
  std::vector<Ort::Value> outputs;
  try {
    outputs = fallback.run(inputs);
  } catch (const Ort::Exception &error) {
    throw Ort::Exception(refusal + "\nONNX Runtime's kernels refuse it too: " + error.what(),
                         error.GetOrtErrorCode());
  }
  if (!hasFallenBack.exchange(true))
    log.warn("Dropforge leaves runs like this one to ONNX Runtime, on one thread: " + refusal);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Ort::Value &result = outputs[index];
    Ort::UnownedValue output =
        context.GetOutput(outputPositions[index], result.GetTensorTypeAndShapeInfo().GetShape());
    if (size_t bytes = result.GetTensorSizeInBytes()) {
      if (bytes != output.GetTensorSizeInBytes())
        throw std::runtime_error(refusal);
      std::memcpy(output.GetTensorMutableRawData(), result.GetTensorRawData(), bytes);
    }
  }
}

} // namespace dropforge::plugin
