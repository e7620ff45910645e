#include "runtime/Execution/EntryPoint.h"

#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

Caller::Outputs::Outputs(const DfEntryPoint &entry) {
  for (const DfTensorInfo *output : std::span(entry.outputs, entry.output_count))
    dims.resize(dims.size() + output->rank);
}

void Caller::Outputs::clear() {
  tensors.clear();
  leases.clear();
}

Caller::Caller(Executor &executor, const DfEntryPoint &entry)
    : executor(executor), entry(entry), arguments(executor.getModule().getDescriptor(), entry),
      outputPool(4 * entry.output_count), last(entry), next(entry) {}

void Caller::call(std::span<const DfTensor> inputs, const DfKey &key) {
  try {
    arguments.bind(inputs);
    plan();
    allocateOutputs();
    executor.run(entry, arguments, *this, key);
  } catch (...) {
    last.clear();
    next.clear();
    throw;
  }
  std::swap(last, next);
  next.clear();
}

void Caller::call(std::span<const DfTensor> inputs, const DfKey &key, std::span<double> results) {
  arguments.bind(inputs);
  plan();
  next.clear();
  for (double &result : results)
    next.tensors.push_back({"", DF_FLOAT64, 0, nullptr, &result});
  executor.run(entry, arguments, *this, key);
}

void Caller::plan() {
  int64_t arenaBytes = 0;
  if (int64_t guard = entry.plan(arguments.getSymbols(), next.dims.data(), &arenaBytes))
    fail(DF_INVALID_ARGUMENT, executor.getModule().getDescriptor().guards[guard - 1],
         arguments.describeSymbols());
  if (arenaBytes < 0)
    fail(DF_OUT_OF_RESOURCES, "the inputs' sizes make a tensor too large for any memory",
         arguments.describeSymbols());
  executor.reserveArena(arenaBytes);
}

void Caller::allocateOutputs() {
  const int64_t *shape = next.dims.data();
  for (const DfTensorInfo *output : std::span(entry.outputs, entry.output_count)) {
    next.tensors.push_back(
        {output->name, DfElementType(output->element_type), size_t(output->rank), shape, nullptr});
    next.leases.emplace_back();
    allocate(next.tensors.size() - 1);
    shape += output->rank;
  }
}

void Caller::allocate(size_t index) {
  DfTensor &output = next.tensors[index];
  size_t bytes = df_element_size(output.type);
  for (int64_t size : std::span(output.shape, output.rank))
    if (__builtin_mul_overflow(bytes, size, &bytes))
      fail(DF_OUT_OF_RESOURCES, "output ", quote(output.name), " is too large",
           arguments.describeSymbols());
  next.leases[index] = outputPool.borrow(bytes);
  output.data = next.leases[index].getData();
}

const DfTensor &Caller::resize(size_t index, const int64_t *shape) {
  const DfTensor &output = next.tensors[index];
  std::ranges::copy(std::span(shape, output.rank),
                    next.dims.begin() + (output.shape - next.dims.data()));
  allocate(index);
  return output;
}

} // namespace dropforge::runtime
