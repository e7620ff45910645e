#include "runtime/Loader/Module.h"

#include "lib/Support/Numbers.h"
#include "runtime/Failure.h"
#include "runtime/Loader/Compatibility.h"
#include "runtime/Loader/ModuleFile.h"

#include <dlfcn.h>

namespace dropforge::runtime {

Module::Module(const char *path) {
  try {
    load(ModuleFile(path));
  } catch (const Failure &failure) {
    fail(failure.status, printable(path), ": ", failure.what());
  }
}

Module::Module(std::span<const char> bytes) { load(ModuleFile(bytes)); }

Module::Module(const DfLinkedModule &linked) : descriptor(linked.descriptor) {
  checkFormat(*linked.note);
  checkCpu(*linked.note);
  readDescriptor(*linked.note);
}

void Module::load(const ModuleFile &file) {
  std::string name = file.getLoaderName();
  if (void *handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    library.reset(handle, dlclose);
    descriptor = static_cast<const DfDescriptor *>(dlsym(handle, DF_DESCRIPTOR_SYMBOL));
  }
  if (!descriptor) {
    std::string_view reason = dlerror();
    // The system's message may start with the name that it was given, which means nothing to users.
    if (std::string prefix = name + ": "; reason.starts_with(prefix))
      reason.remove_prefix(prefix.size());
    fail(DF_INVALID_MODULE, "the system cannot load it: ", reason);
  }
  readDescriptor(file.getNote());
}

void Module::chooseCpu(const DfNote &note) {
  std::span variants(descriptor->cpu_variants, descriptor->cpu_variant_count);
  DfCpuVariant only = {note.cpu_features, descriptor};
  const DfCpuVariant &chosen = variants.empty() ? only : chooseCpuVariant(variants);
  descriptor = chosen.descriptor;
  cpuFeatures = listCpuFeatures(chosen.cpu_features);
  repacked = repackWeights(*descriptor, /*isMappedFile=*/library != nullptr);
  for (const DfCpuVariant *variant : variants)
    cpus.push_back(variant->descriptor->cpu);
  if (cpus.empty())
    cpus.push_back(descriptor->cpu);
}

void Module::readDescriptor(const DfNote &note) {
  if (Migration::isNeeded(*descriptor))
    descriptor = &migration.emplace(*descriptor).getDescriptor();
  chooseCpu(note);
  checkRoutines(*descriptor);
  checksum = note.checksum;
  for (int64_t index = 0; index < descriptor->metadata_count; ++index)
    metadata.push_back({descriptor->metadata_keys[index], descriptor->metadata_values[index]});
  const DfEntryPoint &main = getMain();
  inputs = describeTensors(main.inputs, main.input_count - descriptor->state_count);
  outputs = describeTensors(main.outputs, main.output_count - descriptor->state_count);
  for (const DfStateInfo *state : std::span(descriptor->states, descriptor->state_count))
    states.push_back({describeTensor(*main.inputs[inputs.size() + states.size()], state),
                      main.outputs[outputs.size() + states.size()]->name,
                      int(state->growing_axis)});
  const DfTrainingInfo *training = descriptor->training;
  if (training) {
    recipe.emplace(*descriptor);
    const DfEntryPoint &backward = getEntryPoint("backward");
    batchInputs = describeTensors(backward.inputs, backward.input_count);
  }
  for (const DfVariableInfo *variable : getStoredVariables())
    variables.push_back(describeVariable(*variable));
  info = {.compiler_version = descriptor->compiler_version,
          .mode = descriptor->mode,
          .target = descriptor->target,
          .cpu = descriptor->cpu,
          .cpu_features = cpuFeatures.c_str(),
          .format_major = int(descriptor->abi_major),
          .format_minor = int(descriptor->abi_minor),
          .weight_bytes = descriptor->weight_bytes,
          .input_count = inputs.size(),
          .output_count = outputs.size(),
          .kernel_count = size_t(descriptor->launch_count),
          .resource_count = size_t(descriptor->resource_count),
          .resources = descriptor->resources,
          .loss = training ? training->loss : nullptr,
          .optimizer = training ? training->optimizer : nullptr,
          .gpu_architecture = descriptor->gpu_architecture,
          .loss_reduction = training ? training->reduction : nullptr,
          .cpu_count = cpus.size(),
          .cpus = cpus.data(),
          .repacked_bytes = int64_t(repacked.getSize())};
}

/// A linked module has no checksum, and its code is mixed with the program's. So its weights and
/// the names of its launches are hashed instead.
uint64_t Module::getFingerprint() const {
  if (checksum != 0)
    return checksum;
  std::hash<std::string_view> hash;
  uint64_t sum = hash({getWeights(0), size_t(descriptor->weight_bytes)});
  for (const DfLaunchInfo *launch : std::span(descriptor->launches, descriptor->launch_count))
    sum = sum * 31 + hash(launch->kernel) + hash(launch->nodes);
  return sum;
}

std::string Module::describeForRanks() const {
  std::string checksumClaim = "has a module with the checksum " + toText(getFingerprint());
  if (cpus.size() == 1)
    return checksumClaim;
  return "runs the module's code for " + printable(descriptor->cpu) + " (" + cpuVariable +
         " chooses that)\n" + checksumClaim;
}

const DfEntryPoint &Module::getEntryPoint(std::string_view name) const {
  for (const DfEntryPoint *entry :
       std::span(descriptor->entry_points, descriptor->entry_point_count))
    if (entry->name == name)
      return *entry;
  fail(DF_INVALID_MODULE, "the module has no entry point ", quote(name));
}

std::span<const DfVariableInfo *const> Module::getStoredVariables() const {
  if (!descriptor->training)
    return {};
  return {descriptor->training->variables, size_t(descriptor->training->variable_count)};
}

std::vector<DfTensorSpec> Module::describeTensors(const DfTensorInfo *const *tensors,
                                                  int64_t count) {
  std::vector<DfTensorSpec> specs;
  for (const DfTensorInfo *tensor : std::span(tensors, count))
    specs.push_back(describeTensor(*tensor));
  return specs;
}

DfTensorSpec Module::describeTensor(const DfTensorInfo &tensor, const DfStateInfo *state) {
  std::vector<int64_t> &shape = shapes.emplace_back(tensor.rank);
  std::vector<const char *> &names = dimNames.emplace_back(tensor.rank);
  for (size_t stored = 0; stored < shape.size(); ++stored) {
    size_t axis = state ? toOnnxAxis(*state, stored) : stored;
    shape[axis] = tensor.dims[stored]->size;
    names[axis] = tensor.dims[stored]->text;
  }
  return {tensor.name,  DfElementType(tensor.element_type), shape.size(), shape.data(),
          names.data(), tensor.default_offset >= 0};
}

DfVariableSpec Module::describeVariable(const DfVariableInfo &variable) {
  const DfTensorInfo &stored = *variable.stored;
  std::vector<int64_t> &shape = shapes.emplace_back(stored.rank);
  for (int64_t axis = 0; axis < stored.rank; ++axis)
    shape[variable.axes[axis]] = stored.dims[axis]->size;
  return {{stored.name, DfElementType(stored.element_type), shape.size(), shape.data(), nullptr},
          variable.kind == DF_PARAMETER};
}

} // namespace dropforge::runtime
