#include "runtime/Module.h"

#include "runtime/Failure.h"
#include "runtime/ModuleFile.h"

#include <dlfcn.h>

namespace dropforge::runtime {

Module::Module(const char *path) : library(nullptr, dlclose) {
  try {
    ModuleFile file(path);
    cpuFeatures = file.getCpuFeatures();
    library.reset(dlopen(file.getLoaderName().c_str(), RTLD_NOW | RTLD_LOCAL));
    if (library)
      descriptor = static_cast<const DfDescriptor *>(dlsym(library.get(), DF_DESCRIPTOR_SYMBOL));
    if (!descriptor) {
      std::string_view reason = dlerror();
      fail(DF_INVALID_MODULE, "the system cannot load it: ", reason.substr(reason.find(": ") + 2));
    }
  } catch (const Failure &failure) {
    fail(failure.status, printable(path), ": ", failure.what());
  }

  const DfEntryPoint &forward = getForward();
  for (const DfTensorInfo *input : std::span(forward.inputs, forward.input_count))
    inputs.push_back(describe(*input));
  for (const DfTensorInfo *output : std::span(forward.outputs, forward.output_count))
    outputs.push_back(describe(*output));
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
          .kernel_count = size_t(forward.launch_count),
          .resource_count = size_t(descriptor->resource_count),
          .resources = descriptor->resources};
}

DfTensorSpec Module::describe(const DfTensorInfo &tensor) {
  std::vector<int64_t> &shape = shapes.emplace_back();
  std::vector<const char *> &names = dimNames.emplace_back();
  for (const DfDimInfo *dim : std::span(tensor.dims, tensor.rank)) {
    shape.push_back(dim->size);
    names.push_back(dim->text);
  }
  return {tensor.name,  DfElementType(tensor.element_type), shape.size(), shape.data(),
          names.data(), tensor.default_offset >= 0};
}

} // namespace dropforge::runtime
