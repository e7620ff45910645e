#include "runtime/Execution/EntryPoint.h"

#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

void EntryPoint::Outputs::clear() {
  tensors.clear();
  leases.clear();
}

EntryPoint::EntryPoint(ModuleInstance &instance, std::span<const DfEntryPoint *const> entries)
    : instance(instance), staging(instance.getDevice(), instance.getSessionState().size()),
      hostPool(4 * entries[0]->output_count, [](size_t size) { return Block(size); }),
      gpuPool(4 * entries[0]->output_count, [&device = instance.getDevice()](size_t size) {
        return device.getInterop()->allocate(size);
      }) {
  for (const DfEntryPoint *entry : entries) {
    variants.push_back({*entry, Arguments(instance.getModule().getDescriptor(), *entry)});
    size_t axes = 0;
    for (const DfTensorInfo *output : std::span(entry->outputs, entry->output_count))
      axes += output->rank;
    next.dims.resize(std::max(next.dims.size(), axes));
  }
  laterDims = last.dims = next.dims;
  handovers.resize(entries[0]->output_count);
}

void EntryPoint::runAnyVariant(Tensors inputs, const DfKey &key,
                               const std::function<void()> &follower, const auto &placeOutputs) {
  for (Variant &variant : variants) {
    current = &variant;
    variant.failedCheck.reset();
    if (!variant.arguments.bind(inputs, instance.getSessionState()) || !plan())
      continue;
    next.clear();
    placeOutputs();
    try {
      return instance.run(variant.entry, variant.arguments, *this, staging, key, follower);
    } catch (const FailedShapeCheck &check) {
      variant.failedCheck = check;
    }
  }
  refuse();
}

void EntryPoint::evaluate(Tensors inputs, const DfKey &key, const OutputPlaces &wanted) {
  places = wanted;
  std::ranges::fill(handovers, Handover());
  try {
    runAnyVariant(inputs, key, nullptr, [&] {
      if (places.allocate)
        findSettledShapes(inputs);
      allocateOutputs();
    });
    if (places.allocate)
      copyLateOutputs();
    size_t count = next.leases.size();
    instance.getSessionState().commit(std::span(next.tensors).subspan(count));
    next.tensors.resize(count);
  } catch (...) {
    last.clear();
    next.clear();
    throw;
  }
  std::swap(last, next);
  next.clear();
}

void EntryPoint::run(Tensors inputs, const DfKey &key, std::span<double> results,
                     const std::function<void()> &follower) {
  runAnyVariant(inputs, key, follower, [&] {
    for (double &result : results)
      next.tensors.push_back({{"", DF_FLOAT64, 0, nullptr, &result}});
  });
}

bool EntryPoint::plan() {
  int64_t arenaBytes = 0;
  if (int64_t number = current->entry.plan(current->arguments.getSymbols().data(), next.dims.data(),
                                           &arenaBytes)) {
    current->failedCheck = {number - 1};
    return false;
  }
  if (arenaBytes < 0)
    fail(DF_OUT_OF_RESOURCES, "the inputs' sizes make a tensor too large for any memory",
         current->arguments.describeSymbols());
  instance.reserveArena(arenaBytes);
  return true;
}

void EntryPoint::refuse() const {
  // A check that ONNX itself asks for is the cause, and one that a variant only assumes may not be.
  const Variant *blamed = nullptr;
  std::string_view rule;
  for (const Variant &variant : variants) {
    if (!variant.failedCheck)
      continue;
    blamed = &variant;
    rule = instance.getModule().getDescriptor().shape_checks[variant.failedCheck->index];
    if (!rule.ends_with(DF_ASSUMED))
      break;
    rule.remove_suffix(std::string_view(DF_ASSUMED).size());
  }
  std::string conflict = variants[0].arguments.describeConflict();
  if (!blamed)
    fail(DF_INVALID_ARGUMENT, conflict);
  // Axes of one name may differ, so that is part of the cause only if the check concerns them.
  std::string message(rule);
  if (auto at = variants[0].arguments.getConflict();
      at && rule.find(blamed->entry.inputs[at->first]->dims[at->second]->text) != rule.npos)
    message.insert(0, conflict + "; ");
  if (auto sides = blamed->failedCheck->sides)
    fail(DF_RUN_FAILED, message, ", but they are ", sides->first, " and ", sides->second,
         blamed->arguments.describeSymbols());
  fail(DF_INVALID_ARGUMENT, message, blamed->arguments.describeSymbols());
}

void EntryPoint::findSettledShapes(Tensors inputs) {
  for (Handover &handover : handovers)
    handover.isSettled = true;
  for (Variant &later : std::span(variants).subspan(current - variants.data() + 1)) {
    int64_t arenaBytes = 0;
    if (!later.arguments.bind(inputs, instance.getSessionState()) ||
        later.entry.plan(later.arguments.getSymbols().data(), laterDims.data(), &arenaBytes) != 0)
      continue;
    std::span<const int64_t> own(next.dims.data(), 0), other(laterDims.data(), 0);
    for (size_t index = 0; index < handovers.size(); ++index) {
      own = {own.data() + own.size(), size_t(current->entry.outputs[index]->rank)};
      other = {other.data() + other.size(), size_t(later.entry.outputs[index]->rank)};
      handovers[index].isSettled &= std::ranges::equal(own, other);
    }
  }
}

void EntryPoint::allocateOutputs() {
  std::span outputs(current->entry.outputs, current->entry.output_count);
  next.leases.resize(outputs.size() - instance.getSessionState().size());
  if (places.areOnGpu && instance.getDevice().isHost())
    fail(DF_INVALID_ARGUMENT,
         "the outputs cannot stay on a GPU, since the module is for a CPU; compile it with ",
         fixIt(OptionId::target, "cuda"));
  if (places.areOnGpu && places.allocate)
    fail(DF_INVALID_ARGUMENT, "allocate_output gives memory of the host, so the outputs cannot "
                              "also stay on the GPU");
  checkOutputBuffers(instance.getDevice(), outputs.first(next.leases.size()), places.buffers);
  for (const int64_t *shape = next.dims.data(); const DfTensorInfo *info : outputs) {
    Tensor output = {
        {info->name, DfElementType(info->element_type), size_t(info->rank), shape, nullptr},
        places.areOnGpu};
    const Tensor *buffer = findOutputBuffer(places.buffers, output);
    if (buffer)
      output = {{output.name, output.type, output.rank, shape, buffer->data},
                buffer->isOnGpu,
                buffer->strides,
                /*isCallersBuffer=*/true};
    next.tensors.push_back(output);
    // The plan gives no elements to an output of data-dependent shape.
    if (size_t index = next.tensors.size() - 1; !buffer)
      allocate(index, /*isFinal=*/handovers[index].isSettled && output.getBytes() > 0);
    shape += info->rank;
  }
}

void EntryPoint::allocate(size_t index, bool isFinal) {
  Tensor &output = next.tensors[index];
  std::optional<size_t> bytes = findByteSize(output);
  if (!bytes)
    fail(DF_OUT_OF_RESOURCES, "output ", quote(output.name), " is too large",
         current->arguments.describeSymbols());
  if (size_t count = next.leases.size(); index >= count) {
    output.data =
        instance.getSessionState().placeNext(index - count, current - variants.data(), *bytes);
    return;
  }
  if (places.allocate && isFinal) {
    void *&data = handovers[index].data;
    output.data = data = data ? data : askCallerForBuffer(places, index, output);
    output.isCallersBuffer = true;
    next.leases[index] = OutputPool::Lease();
    return;
  }
  next.leases[index] = output.isOnGpu ? gpuPool.borrow(*bytes, instance.callerStream.handle)
                                      : hostPool.borrow(*bytes, 0);
  output.data = next.leases[index].getData();
}

void EntryPoint::copyLateOutputs() {
  for (size_t index = 0; index < next.leases.size(); ++index) {
    const Tensor &output = next.tensors[index];
    if (output.isCallersBuffer)
      continue;
    OutputPool::Lease computed = std::move(next.leases[index]);
    allocate(index, /*isFinal=*/true);
    std::copy_n(static_cast<const char *>(computed.getData()), output.getBytes(),
                static_cast<char *>(output.getData()));
  }
}

const Tensor &EntryPoint::resize(size_t index, const int64_t *shape) {
  const Tensor &output = next.tensors[index];
  if (output.isCallersBuffer)
    refuseDataDependentBuffer(output);
  std::ranges::copy(std::span(shape, output.rank),
                    next.dims.begin() + (output.shape - next.dims.data()));
  allocate(index, /*isFinal=*/true); // A module delivers its outputs after all of its checks.
  return output;
}

} // namespace dropforge::runtime
