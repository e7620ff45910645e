#include "runtime/Execution/ModuleInstance.h"

#include <algorithm>
#include <utility>

namespace dropforge::runtime {

ModuleInstance::ModuleInstance(std::shared_ptr<const Module> loaded, const DeviceOptions &options)
    : module(std::move(loaded)), device(Device::open(*module, options)),
      sessionState(*module, *device), profile(module->getDescriptor()) {
  for (const DfVariableInfo *variable : module->getStoredVariables())
    state[DF_VALUE].push_back(
        const_cast<char *>(device->getWeights() + variable->stored->default_offset));
}

void ModuleInstance::reserve(Block &block, size_t bytes) {
  if (bytes > block.getSize() || !block.getData()) {
    // Sizes that creep up, as they do with a KV cache, must not allocate in each run.
    size_t room = bytes < block.getSize() * 3 / 2 ? bytes / 2 : 0;
    block = {}; // Frees the old block first, to lower the peak.
    block = device->allocateWithRoom(bytes, room);
  }
}

void ModuleInstance::stage(const DfEntryPoint &entry, const Arguments &arguments,
                           std::span<const DfTensor> outputs, const DfKey &key) {
  constexpr size_t alignment = 256;
  // A buffer that is on the device already, as a default or a state is, counts as 0 bytes.
  auto forEachBuffer = [&](auto visit) {
    for (size_t index = 0; const DfTensor *input : arguments.getTensors()) {
      bool isOnHost = input && index < entry.input_count - sessionState.size();
      int64_t defaultOffset = entry.inputs[index++]->default_offset;
      visit(input ? input->data : device->getWeights() + defaultOffset,
            isOnHost ? df_tensor_size(input) : 0, true);
    }
    for (const DfTensor &output : outputs.first(outputs.size() - sessionState.size()))
      visit(df_tensor_size(&output) > 0 ? output.data : nullptr, df_tensor_size(&output), false);
    for (const DfTensor &next : outputs.last(sessionState.size()))
      visit(next.data, 0, false);
    visit(&key, sizeof key, true);
  };
  auto getRoom = [&](size_t bytes) {
    return device->isHost() ? 0 : (bytes + alignment - 1) / alignment * alignment;
  };
  size_t total = 0;
  forEachBuffer([&](const void *, size_t bytes, bool) { total += getRoom(bytes); });
  reserve(staging, total);

  addresses.clear();
  char *next = static_cast<char *>(staging.getData());
  forEachBuffer([&](const void *data, size_t bytes, bool isRead) {
    if (getRoom(bytes) == 0)
      return addresses.push_back(const_cast<void *>(data));
    addresses.push_back(std::exchange(next, next + getRoom(bytes)));
    if (isRead)
      device->copyIn(addresses.back(), data, bytes);
  });
}

void ModuleInstance::run(const DfEntryPoint &entry, Arguments &arguments, OutputSink &outputs,
                         const DfKey &key) {
  stage(entry, arguments, outputs.getTensors(), key);
  std::array<void *const *, roleCount> roles = {};
  std::ranges::transform(state, roles.begin(), [](auto &buffers) { return buffers.data(); });
  DfRunContext context = {.services = nullptr,
                          .runtime = nullptr,
                          .symbols = arguments.getSymbols(),
                          .inputs = addresses.data(),
                          .outputs = addresses.data() + entry.input_count,
                          .arena = arena.getData(),
                          .weights = device->getWeights(),
                          .key = static_cast<const DfKey *>(addresses.back()),
                          .state = roles.data()};
  HostServices(*module, *device, dataDependentBlocks, arguments, outputs, profile)
      .run(entry, context, key);
  // Copy the staged outputs back. An empty output is not staged, nor is one of data-dependent
  // shape, which the run has delivered.
  std::span<const DfTensor> results = outputs.getTensors();
  for (size_t index = 0;
       const DfTensor &output : results.first(results.size() - sessionState.size()))
    if (void *staged = context.outputs[index++]; staged && staged != output.data)
      device->copyOut(const_cast<void *>(output.data), staged, df_tensor_size(&output));
}

} // namespace dropforge::runtime
