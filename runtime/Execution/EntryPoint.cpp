#include "runtime/Execution/EntryPoint.h"

#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

EntryPoint::Outputs::Outputs(const DfEntryPoint &entry) {
  for (const DfTensorInfo *output : std::span(entry.outputs, entry.output_count))
    dims.resize(dims.size() + output->rank);
}

void EntryPoint::Outputs::clear() {
  tensors.clear();
  leases.clear();
}

EntryPoint::EntryPoint(ModuleInstance &instance, const DfEntryPoint &entry)
    : instance(instance), entry(entry), arguments(instance.getModule().getDescriptor(), entry),
      outputPool(4 * entry.output_count), last(entry), next(entry) {}

void EntryPoint::run(std::span<const DfTensor> inputs, const DfKey &key) {
  try {
    arguments.bind(inputs);
    plan();
    allocateOutputs();
    instance.run(entry, arguments, *this, key);
  } catch (...) {
    last.clear();
    next.clear();
    throw;
  }
  std::swap(last, next);
  next.clear();
}

void EntryPoint::run(std::span<const DfTensor> inputs, const DfKey &key,
                     std::span<double> results) {
  arguments.bind(inputs);
  plan();
  next.clear();
  for (double &result : results)
    next.tensors.push_back({"", DF_FLOAT64, 0, nullptr, &result});
  instance.run(entry, arguments, *this, key);
}

void EntryPoint::plan() {
  int64_t arenaBytes = 0;
  if (int64_t failedCheck = entry.plan(arguments.getSymbols(), next.dims.data(), &arenaBytes))
    fail(DF_INVALID_ARGUMENT, instance.getModule().getDescriptor().shape_checks[failedCheck - 1],
         arguments.describeSymbols());
  if (arenaBytes < 0)
    fail(DF_OUT_OF_RESOURCES, "the inputs' sizes make a tensor too large for any memory",
         arguments.describeSymbols());
  instance.reserveArena(arenaBytes);
}

void EntryPoint::allocateOutputs() {
  const int64_t *shape = next.dims.data();
  for (const DfTensorInfo *output : std::span(entry.outputs, entry.output_count)) {
    next.tensors.push_back(
        {output->name, DfElementType(output->element_type), size_t(output->rank), shape, nullptr});
    next.leases.emplace_back();
    allocate(next.tensors.size() - 1);
    shape += output->rank;
  }
}

void EntryPoint::allocate(size_t index) {
  DfTensor &output = next.tensors[index];
  size_t bytes = df_element_size(output.type);
  for (int64_t size : std::span(output.shape, output.rank))
    if (__builtin_mul_overflow(bytes, size, &bytes))
      fail(DF_OUT_OF_RESOURCES, "output ", quote(output.name), " is too large",
           arguments.describeSymbols());
  next.leases[index] = outputPool.borrow(bytes);
  output.data = next.leases[index].getData();
}

const DfTensor &EntryPoint::resize(size_t index, const int64_t *shape) {
  const DfTensor &output = next.tensors[index];
  std::ranges::copy(std::span(shape, output.rank),
                    next.dims.begin() + (output.shape - next.dims.data()));
  allocate(index);
  return output;
}

} // namespace dropforge::runtime
