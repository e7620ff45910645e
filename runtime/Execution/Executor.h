// What the entry points of one session or trainer share: the device, the arena and the state.

#ifndef DROPFORGE_RUNTIME_EXECUTION_EXECUTOR_H
#define DROPFORGE_RUNTIME_EXECUTION_EXECUTOR_H

#include "runtime/Execution/HostServices.h"

#include <array>

namespace dropforge::runtime {

class Executor {
public:
  Executor(std::shared_ptr<const Module> module, const Hardware &hardware);

  const Module &getModule() const { return *module; }
  Device &getDevice() const { return *device; }

  /// The addresses that the module's code finds for a role. Values start as the module's own.
  std::vector<void *> &getState(DfRole role) { return state[role]; }

  void reserveArena(size_t bytes) { reserve(arena, bytes); }
  /// Runs an entry point whose `arguments` are bound, and whose arena is reserved. The inputs and
  /// the `outputs` are on the host.
  void run(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs, const DfKey &key);

  Profile &getProfile() { return profile; }
  const Profile &getProfile() const { return profile; }

private:
  static constexpr size_t roleCount = DF_SETTING + 1;

  void reserve(Block &block, size_t bytes);
  /// Finds the device's addresses for the inputs, the outputs and the key, in that order.
  void stage(const DfEntryPoint &entry, const Arguments &arguments,
             std::span<const DfTensor> outputs, const DfKey &key);

  std::shared_ptr<const Module> module;
  std::unique_ptr<Device> device;
  Block arena, staging;
  std::vector<Block> dataDependentBlocks;
  std::vector<void *> addresses;
  std::array<std::vector<void *>, roleCount> state;
  Profile profile;
};

} // namespace dropforge::runtime

#endif
