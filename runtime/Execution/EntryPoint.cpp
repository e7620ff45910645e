#include "runtime/Execution/EntryPoint.h"

#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

void EntryPoint::Outputs::clear() {
  tensors.clear();
  leases.clear();
}

EntryPoint::EntryPoint(ModuleInstance &instance, std::span<const DfEntryPoint *const> entries)
    : instance(instance), outputPool(4 * entries[0]->output_count) {
  for (const DfEntryPoint *entry : entries) {
    variants.push_back({*entry, Arguments(instance.getModule().getDescriptor(), *entry)});
    size_t axes = 0;
    for (const DfTensorInfo *output : std::span(entry->outputs, entry->output_count))
      axes += output->rank;
    next.dims.resize(std::max(next.dims.size(), axes));
  }
  last.dims = next.dims;
}

void EntryPoint::runAnyVariant(std::span<const DfTensor> inputs, const DfKey &key,
                               const auto &placeOutputs) {
  for (Variant &variant : variants) {
    current = &variant;
    variant.failedCheck.reset();
    if (!variant.arguments.bind(inputs, instance.getSessionState()) || !plan())
      continue;
    next.clear();
    placeOutputs();
    try {
      return instance.run(variant.entry, variant.arguments, *this, key);
    } catch (const FailedShapeCheck &check) {
      variant.failedCheck = check;
    }
  }
  refuse();
}

void EntryPoint::run(std::span<const DfTensor> inputs, const DfKey &key) {
  try {
    runAnyVariant(inputs, key, [&] { allocateOutputs(); });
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

void EntryPoint::run(std::span<const DfTensor> inputs, const DfKey &key,
                     std::span<double> results) {
  runAnyVariant(inputs, key, [&] {
    for (double &result : results)
      next.tensors.push_back({"", DF_FLOAT64, 0, nullptr, &result});
  });
}

bool EntryPoint::plan() {
  int64_t arenaBytes = 0;
  if (int64_t number =
          current->entry.plan(current->arguments.getSymbols(), next.dims.data(), &arenaBytes)) {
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

void EntryPoint::allocateOutputs() {
  const DfEntryPoint &entry = current->entry;
  const int64_t *shape = next.dims.data();
  next.leases.resize(entry.output_count - instance.getSessionState().size());
  for (const DfTensorInfo *output : std::span(entry.outputs, entry.output_count)) {
    next.tensors.push_back(
        {output->name, DfElementType(output->element_type), size_t(output->rank), shape, nullptr});
    allocate(next.tensors.size() - 1);
    shape += output->rank;
  }
}

void EntryPoint::allocate(size_t index) {
  DfTensor &output = next.tensors[index];
  std::optional<size_t> bytes = findByteSize(output);
  if (!bytes)
    fail(DF_OUT_OF_RESOURCES, "output ", quote(output.name), " is too large",
         current->arguments.describeSymbols());
  if (size_t count = next.leases.size(); index >= count) {
    output.data =
        instance.getSessionState().placeNext(index - count, current - variants.data(), *bytes);
    return;
  }
  next.leases[index] = outputPool.borrow(*bytes);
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
