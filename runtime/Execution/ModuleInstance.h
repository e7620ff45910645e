// A module instantiated on a device. It owns what the entry points of one session or trainer share:
// the device, the arena, the state, the addresses of the variables, and the profile.

#ifndef DROPFORGE_RUNTIME_EXECUTION_MODULEINSTANCE_H
#define DROPFORGE_RUNTIME_EXECUTION_MODULEINSTANCE_H

#include "runtime/Execution/HostServices.h"

#include <array>

namespace dropforge::runtime {

class ModuleInstance {
public:
  ModuleInstance(std::shared_ptr<const Module> module, const DeviceOptions &options);

  const Module &getModule() const { return *module; }
  Device &getDevice() const { return *device; }

  /// The list that the module's code finds in `DfRunContext::state` for a role. At first, DF_VALUE
  /// points at the initial values in the module's weights.
  std::vector<void *> &getState(DfRole role) { return state[role]; }

  StateStore &getSessionState() { return sessionState; }
  const StateStore &getSessionState() const { return sessionState; }

  /// The arena only ever grows.
  void reserveArena(size_t bytes) { reserve(arena, bytes); }
  /// Runs an entry point whose `arguments` are bound, and whose arena is reserved. The inputs and
  /// the `outputs` are on the host, but for the states among them.
  void run(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs, const DfKey &key);

  Profile &getProfile() { return profile; }
  const Profile &getProfile() const { return profile; }

private:
  static constexpr size_t roleCount = DF_SETTING + 1;

  void reserve(Block &block, size_t bytes);
  /// Fills `addresses` with the device's addresses for the inputs, the outputs and the key, in that
  /// order. On a CPU those are the host's. On a GPU they are in `staging`, to which it copies the
  /// inputs and the key.
  void stage(const DfEntryPoint &entry, const Arguments &arguments,
             std::span<const DfTensor> outputs, const DfKey &key);

  std::shared_ptr<const Module> module;
  std::unique_ptr<Device> device;
  StateStore sessionState;
  Block arena, staging;
  std::vector<Block> dataDependentBlocks;
  std::vector<void *> addresses;
  std::array<std::vector<void *>, roleCount> state;
  Profile profile;
};

} // namespace dropforge::runtime

#endif
