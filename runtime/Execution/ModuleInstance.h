// A module instantiated on a device, for one run at a time. It owns what its entry points share:
// the device, the arena, the state, the addresses of the variables, and the profile.

#ifndef DROPFORGE_RUNTIME_EXECUTION_MODULEINSTANCE_H
#define DROPFORGE_RUNTIME_EXECUTION_MODULEINSTANCE_H

#include "runtime/Execution/HostServices.h"
#include "runtime/Execution/Staging.h"

#include <array>

namespace dropforge::runtime {

class ModuleInstance {
public:
  ModuleInstance(std::shared_ptr<const Module> module, std::unique_ptr<Device> device);

  const Module &getModule() const { return *module; }
  Device &getDevice() const { return *device; }

  /// The list that the module's code finds in `DfRunContext::state` for a role. At first, DF_VALUE
  /// points at the initial values in the module's weights.
  std::vector<void *> &getState(DfRole role) { return state[role]; }

  StateStore &getSessionState() { return sessionState; }
  const StateStore &getSessionState() const { return sessionState; }

  /// The arena only ever grows.
  void reserveArena(size_t bytes) { device->reserve(arena, bytes); }
  /// Runs an entry point whose `arguments` are bound, and whose arena is reserved.
  ///
  /// `follower` may start runs of other entry points, which have only dense outputs on the host and
  /// no element checks. They are queued behind this run, and all share one wait at its end.
  void run(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs, Staging &staging,
           const DfKey &key, const std::function<void()> &follower);

  /// The stream in whose order runs use the caller's tensors on a GPU.
  CallerStream callerStream;

  Profile &getProfile() { return profile; }
  const Profile &getProfile() const { return profile; }

private:
  static constexpr size_t roleCount = DF_SETTING + 1;

  /// The key, at an address that kernels can read.
  const DfKey *sendKey(const DfKey &key);
  /// The part of `run` that lies between the two events of `GpuInterop`.
  void execute(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs,
               Staging &staging, const DfKey &key, const std::function<void()> &follower);

  std::shared_ptr<const Module> module;
  std::unique_ptr<Device> device;
  StateStore sessionState;
  Block arena, keyOnDevice;
  std::optional<DfKey> sentKey; ///< What `keyOnDevice` holds.
  std::vector<Block> dataDependentBlocks;
  std::vector<Copy> downloads; ///< Of the current run and its followers.
  bool isFollowing = false;
  std::array<std::vector<void *>, roleCount> state;
  Profile profile;
};

} // namespace dropforge::runtime

#endif
