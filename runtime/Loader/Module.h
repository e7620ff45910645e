// A loaded module: its code, its descriptor, and that descriptor in the terms of the C API.

#ifndef DROPFORGE_RUNTIME_LOADER_MODULE_H
#define DROPFORGE_RUNTIME_LOADER_MODULE_H

#include "dropforge/abi.h"
#include "dropforge/runtime.h"
#include "runtime/Loader/CpuVariants.h"
#include "runtime/Loader/Migration.h"
#include "runtime/Loader/TrainingRecipe.h"

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dropforge::runtime {

class ModuleFile;

/// The position in ONNX's layout of a state's stored `axis`.
inline size_t toOnnxAxis(const DfStateInfo &state, size_t axis) {
  if (int64_t(axis) > state.growing_axis)
    return axis;
  return axis == 0 ? state.growing_axis : axis - 1;
}

/// Immutable once it is constructed, so any number of threads may share it.
class Module {
public:
  explicit Module(const char *path);
  explicit Module(std::span<const char> bytes);
  explicit Module(const DfLinkedModule &linked);

  /// Has all fields of the current format, whatever the module's own format is.
  const DfDescriptor &getDescriptor() const { return *descriptor; }
  /// Null if the module has the current format.
  const Migration *getMigration() const { return migration ? &*migration : nullptr; }
  /// Null unless the module trains.
  const TrainingRecipe *getRecipe() const { return recipe ? &*recipe : nullptr; }
  bool isForGpu() const { return *descriptor->gpu_architecture != '\0'; }
  /// The entry point that computes the model's outputs.
  const DfEntryPoint &getMain() const { return *descriptor->entry_points[0]; }
  /// The entry points that compute the model, of which `getMain` is the first.
  std::span<const DfEntryPoint *const> getVariants() const {
    return {descriptor->entry_points,
            descriptor->training ? 1 : size_t(descriptor->entry_point_count)};
  }
  const DfEntryPoint &getEntryPoint(std::string_view name) const;
  /// The claims by which ranks check that they run the same code. The code for two CPUs rounds
  /// differently, so their copies of the parameters would drift apart.
  std::string describeForRanks() const;
  /// The variables, in the layouts that the module's code uses. Empty unless the module trains.
  std::span<const DfVariableInfo *const> getStoredVariables() const;
  /// The low-rank adapters of a module that trains.
  std::span<const DfAdapterInfo *const> getAdapters() const {
    return {descriptor->export_info->adapters, size_t(descriptor->export_info->adapter_count)};
  }
  /// The host's address of a position in the weights.
  const char *getWeights(int64_t offset) const {
    return locateWeights(*descriptor, repacked, offset);
  }
  /// The weights that were made for the chosen CPU of a module for several.
  const Block &getRepacked() const { return repacked; }

  // What `df_module_info` and its siblings return.
  const DfModuleInfo &getInfo() const { return info; }
  std::span<const DfTensorSpec> getInputs() const { return inputs; }
  std::span<const DfTensorSpec> getOutputs() const { return outputs; }
  std::span<const DfTensorSpec> getBatchInputs() const { return batchInputs; }
  std::span<const DfStateSpec> getStates() const { return states; }
  std::span<const DfVariableSpec> getVariables() const { return variables; }
  std::span<const DfMetadata> getMetadata() const { return metadata; }

private:
  void load(const ModuleFile &file);
  /// Makes `descriptor` that of the CPU whose code will run, and prepares that one's weights.
  void chooseCpu(const DfNote &note);
  uint64_t getFingerprint() const;
  /// Migrates and checks the descriptor, and fills in all that the getters return.
  void readDescriptor(const DfNote &note);
  std::vector<DfTensorSpec> describeTensors(const DfTensorInfo *const *tensors, int64_t count);
  /// With a `state`, the tensor has that one's stored layout, and the result has ONNX's.
  DfTensorSpec describeTensor(const DfTensorInfo &tensor, const DfStateInfo *state = nullptr);
  DfVariableSpec describeVariable(const DfVariableInfo &variable);

  std::shared_ptr<void> library;
  const DfDescriptor *descriptor = nullptr;
  std::optional<Migration> migration;
  std::optional<TrainingRecipe> recipe;
  uint64_t checksum = 0;
  std::string cpuFeatures;
  std::vector<const char *> cpus;
  Block repacked;
  DfModuleInfo info = {};
  std::vector<DfTensorSpec> inputs, outputs, batchInputs;
  std::vector<DfStateSpec> states;
  std::vector<DfVariableSpec> variables;
  std::vector<DfMetadata> metadata;
  // The specs above point into these lists.
  std::deque<std::vector<int64_t>> shapes;
  std::deque<std::vector<const char *>> dimNames;
};

} // namespace dropforge::runtime

#endif
