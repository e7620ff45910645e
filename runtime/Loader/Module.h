// A loaded module.

#ifndef DROPFORGE_RUNTIME_LOADER_MODULE_H
#define DROPFORGE_RUNTIME_LOADER_MODULE_H

#include "dropforge/abi.h"
#include "dropforge/runtime.h"

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dropforge::runtime {

class ModuleFile;

class Module {
public:
  explicit Module(const char *path);
  explicit Module(std::span<const char> bytes);
  explicit Module(const DfLinkedModule &linked);

  const DfDescriptor &getDescriptor() const { return *descriptor; }
  const DfEntryPoint &getMain() const { return *descriptor->entry_points[0]; }
  const DfEntryPoint &getEntryPoint(std::string_view name) const;
  /// Equal for copies of one module.
  uint64_t findChecksum() const;
  /// Empty unless the module trains.
  std::span<const DfVariableInfo *const> getStoredVariables() const;
  const char *getWeights(int64_t offset) const {
    return static_cast<const char *>(descriptor->weights) + offset;
  }

  // The descriptor in the public API's terms.
  const DfModuleInfo &getInfo() const { return info; }
  std::span<const DfTensorSpec> getInputs() const { return inputs; }
  std::span<const DfTensorSpec> getOutputs() const { return outputs; }
  std::span<const DfTensorSpec> getBatchInputs() const { return batchInputs; }
  std::span<const DfVariableSpec> getVariables() const { return variables; }
  std::span<const DfMetadata> getMetadata() const { return metadata; }

private:
  void load(const ModuleFile &file);
  void describe(const DfNote &note);
  std::vector<DfTensorSpec> describe(const DfTensorInfo *const *tensors, int64_t count);
  DfVariableSpec describe(const DfVariableInfo &variable);

  std::shared_ptr<void> library;
  const DfDescriptor *descriptor = nullptr;
  uint64_t checksum = 0;
  std::string cpuFeatures;
  DfModuleInfo info = {};
  std::vector<DfTensorSpec> inputs, outputs, batchInputs;
  std::vector<DfVariableSpec> variables;
  std::vector<DfMetadata> metadata;
  std::deque<std::vector<int64_t>> shapes;
  std::deque<std::vector<const char *>> dimNames;
};

} // namespace dropforge::runtime

#endif
