#include "runtime/Execution/Staging.h"

#include "runtime/Execution/OutputBuffers.h"

#include <utility>

namespace dropforge::runtime {

static size_t getRoom(size_t bytes) {
  constexpr size_t alignment = 256;
  return (bytes + alignment - 1) / alignment * alignment;
}

bool Staging::overlapsInput(const Tensor &output) const {
  return std::ranges::any_of(std::span(slots).first(inputCount),
                             [extent = output.getExtent()](const Slot &input) {
                               return input.tensor && input.tensor->getExtent().overlaps(extent);
                             });
}

bool Staging::isWandering(Slot &slot) {
  // Copying this much takes a GPU about as long as a few launches take the host.
  constexpr size_t maxBytes = size_t(16) << 20;
  constexpr unsigned patience = 4;
  bool isRecent = slot.recentAddresses.note(reinterpret_cast<uintptr_t>(slot.tensor->data));
  slot.newAddresses = isRecent ? 0 : slot.newAddresses + 1;
  return slot.newAddresses > patience && slot.bytes <= maxBytes;
}

void Staging::chooseRoute(Slot &slot, bool mayReplay) {
  constexpr size_t gpuAlignment = 16;
  slot.isStaged = slot.bounces = false;
  if (slot.bytes == 0)
    return;
  const Tensor &tensor = *slot.tensor;
  slot.isStaged = !tensor.isDense() || (tensor.isCallersBuffer && overlapsInput(tensor));
  if (crossesToHost(slot)) {
    slot.bounces = std::exchange(slot.isStaged, true);
    if (slot.bounces && slot.bounce.getSize() < slot.bytes)
      slot.bounce = Block(slot.bytes);
  } else if (tensor.isOnGpu) {
    slot.isStaged |= reinterpret_cast<uintptr_t>(tensor.data) % gpuAlignment != 0;
    slot.isStaged |= isWandering(slot) && mayReplay;
  }
}

void Staging::place(const DfEntryPoint &entry, Arguments &arguments, Tensors outputs) {
  inputCount = entry.input_count;
  slots.resize(inputCount + outputs.size());
  addresses.resize(slots.size());
  std::span<int64_t> symbols = arguments.getSymbols();
  bool mayReplay = device.isReplayable(entry) &&
                   recentSizes.note(std::hash<std::string_view>()(
                       {reinterpret_cast<const char *>(symbols.data()), symbols.size_bytes()}));
  size_t total = 0;
  for (size_t index = 0; index < slots.size(); ++index) {
    bool isOutput = index >= inputCount;
    bool isState = index + stateCount >= (isOutput ? slots.size() : inputCount);
    const Tensor *tensor = isOutput ? &outputs[index - inputCount] : arguments.getTensors()[index];
    Slot &slot = slots[index];
    if (!tensor || isState) {
      slot.tensor = nullptr;
      slot.bytes = 0;
      addresses[index] =
          tensor ? tensor->getData()
                 : const_cast<char *>(device.getWeights() + entry.inputs[index]->default_offset);
    } else {
      if (!isOutput)
        checkMemory(device, *tensor, "input");
      slot.tensor = tensor;
      slot.bytes = tensor->getBytes();
      // No kernel reads the address of an empty tensor, so that must not tell runs apart.
      addresses[index] = slot.bytes > 0 ? tensor->getData() : nullptr;
    }
    chooseRoute(slot, mayReplay);
    total += slot.isStaged ? getRoom(slot.bytes) : 0;
  }

  if (total > 0)
    device.reserve(block, total);
  char *next = static_cast<char *>(block.getData());
  for (size_t index = 0; index < slots.size(); ++index)
    if (slots[index].isStaged)
      addresses[index] = std::exchange(next, next + getRoom(slots[index].bytes));
}

bool Staging::sharesGpuMemory() const {
  return std::ranges::any_of(slots,
                             [](const Slot &slot) { return slot.tensor && slot.tensor->isOnGpu; });
}

void Staging::copyInputs() {
  for (size_t index = 0; index < inputCount; ++index) {
    const Slot &slot = slots[index];
    if (slot.bounces)
      copyOnHost(*slot.tensor, slot.bounce.getData(), Direction::Gather);
    if (slot.isStaged && crossesToHost(slot))
      device.copyIn(addresses[index], slot.bounces ? slot.bounce.getData() : slot.tensor->data,
                    slot.bytes);
    else if (slot.isStaged)
      device.copyStrided(*slot.tensor, addresses[index], Direction::Gather);
  }
}

void Staging::listDownloads(std::vector<Copy> &downloads) const {
  for (size_t index = inputCount; index < slots.size(); ++index)
    if (const Slot &slot = slots[index]; slot.isStaged && crossesToHost(slot))
      downloads.push_back({slot.bounces ? slot.bounce.getData() : slot.tensor->getData(),
                           addresses[index], slot.bytes});
}

void Staging::copyOutputs() {
  for (size_t index = inputCount; index < slots.size(); ++index) {
    const Slot &slot = slots[index];
    if (slot.bounces)
      copyOnHost(*slot.tensor, slot.bounce.getData(), Direction::Scatter);
    else if (slot.isStaged && !crossesToHost(slot))
      device.copyStrided(*slot.tensor, addresses[index], Direction::Scatter);
  }
}

} // namespace dropforge::runtime
