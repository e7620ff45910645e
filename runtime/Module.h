// A loaded module.

#ifndef DROPFORGE_RUNTIME_MODULE_H
#define DROPFORGE_RUNTIME_MODULE_H

#include "dropforge/abi.h"
#include "dropforge/runtime.h"

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dropforge::runtime {

class Module {
public:
  explicit Module(const char *path);

  const DfDescriptor &getDescriptor() const { return *descriptor; }
  const DfEntryPoint &getForward() const { return *descriptor->entry_points[0]; }

  // The descriptor in the public API's terms.
  const DfModuleInfo &getInfo() const { return info; }
  std::span<const DfTensorSpec> getInputs() const { return inputs; }
  std::span<const DfTensorSpec> getOutputs() const { return outputs; }

private:
  DfTensorSpec describe(const DfTensorInfo &tensor);

  std::unique_ptr<void, int (*)(void *)> library;
  const DfDescriptor *descriptor = nullptr;
  std::string cpuFeatures;
  DfModuleInfo info = {};
  std::vector<DfTensorSpec> inputs, outputs;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<std::vector<const char *>> dimNames;
};

} // namespace dropforge::runtime

#endif
