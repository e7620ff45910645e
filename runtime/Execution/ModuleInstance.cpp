#include "runtime/Execution/ModuleInstance.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace dropforge::runtime {

ModuleInstance::ModuleInstance(std::shared_ptr<const Module> loaded, std::unique_ptr<Device> opened)
    : module(std::move(loaded)), device(std::move(opened)), sessionState(*module, *device),
      profile(module->getDescriptor()) {
  for (const DfVariableInfo *variable : module->getStoredVariables())
    state[DF_VALUE].push_back(
        const_cast<char *>(device->getWeights() + variable->stored->default_offset));
}

const DfKey *ModuleInstance::sendKey(const DfKey &key) {
  if (device->isHost())
    return &key;
  device->reserve(keyOnDevice, sizeof key);
  bool isSent = sentKey && std::tie(key.seed, key.step, key.stream) ==
                               std::tie(sentKey->seed, sentKey->step, sentKey->stream);
  if (!isSent && module->getInfo().resource_count > 0) {
    device->copyIn(keyOnDevice.getData(), &key, sizeof key);
    sentKey = key;
  }
  return static_cast<const DfKey *>(keyOnDevice.getData());
}

void ModuleInstance::run(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs,
                         Staging &staging, const DfKey &key,
                         const std::function<void()> &follower) {
  staging.place(entry, arguments, outputs.getTensors());
  if (!staging.sharesGpuMemory())
    return execute(entry, arguments, outputs, staging, key, follower);
  std::shared_ptr<GpuInterop> interop = device->getInterop();
  interop->follow(callerStream);
  try {
    execute(entry, arguments, outputs, staging, key, follower);
  } catch (...) {
    // Kernels that use the caller's memory may be queued.
    ignoreFailure([&] { interop->signal(callerStream); });
    throw;
  }
  interop->signal(callerStream);
}

void ModuleInstance::execute(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs,
                             Staging &staging, const DfKey &key,
                             const std::function<void()> &follower) {
  staging.copyInputs();
  std::array<void *const *, roleCount> roles = {};
  std::ranges::transform(state, roles.begin(), [](auto &buffers) { return buffers.data(); });
  DfRunContext context = {.services = nullptr,
                          .runtime = nullptr,
                          .symbols = arguments.getSymbols().data(),
                          .inputs = staging.getAddresses().data(),
                          .outputs = staging.getAddresses().data() + entry.input_count,
                          .arena = arena.getData(),
                          .weights = device->getWeights(),
                          .key = sendKey(key),
                          .state = roles.data(),
                          .repacked = module->getRepacked().getData()};
  HostServices services(*module, *device, dataDependentBlocks, arguments, outputs, profile);
  services.run(entry, context, key, state);
  if (isFollowing)
    return staging.listDownloads(downloads);

  downloads.clear();
  staging.listDownloads(downloads);
  try {
    isFollowing = true;
    if (follower)
      follower();
    isFollowing = false;
  } catch (...) {
    isFollowing = false;
    services.collect({}); // The next run must not find this run's failed checks.
    throw;
  }
  services.collect(downloads);
  staging.copyOutputs();
}

} // namespace dropforge::runtime
