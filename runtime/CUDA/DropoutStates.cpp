#include "runtime/CUDA/DropoutStates.h"

#include <algorithm>
#include <sstream>
#include <utility>

namespace dropforge::runtime::cuda {

DropoutStates::DropoutStates(Stream &stream)
    : stream(stream), platforms{stream.getGpuName() + ", cuDNN " +
                                std::to_string(cudnn().cudnnGetVersion.unchecked())},
      descriptor(cudnn().cudnnCreateDropoutDescriptor, cudnn().cudnnDestroyDropoutDescriptor) {
  cudnn().cudnnDropoutGetStatesSize(stream.getCudnn(), &size);
  slotSize = size;
}

void DropoutStates::setRanks(size_t ownRank, std::vector<std::string> allPlatforms,
                             size_t largestSize) {
  constexpr size_t alignment = 256;
  rank = ownRank;
  platforms = std::move(allPlatforms);
  slotSize = (largestSize + alignment - 1) / alignment * alignment;
  restart({});
}

void DropoutStates::restart(const DfKey &next) {
  key.reset();
  for (Snapshot *snapshot : {&before, &after}) {
    size_t bytes = platforms.size() * slotSize;
    stream.clear(stream.grow(snapshot->slots, bytes), bytes);
    snapshot->isSeeded = false;
  }
  hasAdvanced = false;
  loaded.reset();
  key = next;
}

void DropoutStates::begin(const DfKey &next) {
  if (follows(next, 1)) {
    stream.copyWithin(before.slots.getData(), after.slots.getData(), platforms.size() * slotSize);
    before.isSeeded = after.isSeeded;
    hasAdvanced = true;
    loaded.reset();
    key = next;
  } else if (follows(next, 0)) {
    stream.copyWithin(getOwnSlot(after), getOwnSlot(before), size);
    after.isSeeded = before.isSeeded;
  } else {
    restart(next);
  }
}

bool DropoutStates::prepareToDraw() {
  if (std::optional<DfKey> next = std::exchange(announcedKey, std::nullopt))
    begin(*next);
  return after.isSeeded;
}

cudnnDropoutDescriptor_t DropoutStates::describe(float ratio, uint64_t nodeSeed) {
  if (!prepareToDraw() && key) {
    // Odd multipliers spread each part over all 64 bits, so that small numbers do not cancel.
    uint64_t seed = key->seed + 0x9e3779b97f4a7c15 * (key->stream + (key->step << 32)) +
                    0xd1b54a32d192ed03 * nodeSeed;
    // cuDNN does not say in which stream it seeds, so nothing else may be queued meanwhile.
    stream.wait();
    cudnn().cudnnSetDropoutDescriptor(descriptor, stream.getCudnn(), ratio, getOwnSlot(after), size,
                                      seed);
    stream.wait();
    after.isSeeded = true;
  }
  // Restoring only sets the ratio and the states' address, which is cheap.
  cudnn().cudnnRestoreDropoutDescriptor(descriptor, stream.getCudnn(), ratio, getOwnSlot(after),
                                        size, 0);
  return descriptor;
}

std::string DropoutStates::describeSlot(size_t slot) const {
  return platforms[slot] + ", stream " +
         std::to_string(uint32_t(key.value_or(DfKey()).stream - rank + slot));
}

std::optional<SavedDropoutStates> DropoutStates::save(const DfKey &next) const {
  if (!follows(next, 0) && !follows(next, 1))
    return std::nullopt;
  if (follows(next, 0) && !hasAdvanced)
    return loaded;
  SavedDropoutStates saved = {describeSlot(0), std::string(platforms.size() * slotSize, '\0')};
  for (size_t slot = 1; slot < platforms.size(); ++slot)
    saved.origin += "\n" + describeSlot(slot);
  stream.copyOut(saved.bytes.data(), (follows(next, 0) ? before : after).slots.getData(),
                 saved.bytes.size());
  return saved;
}

void DropoutStates::restore(const DfKey &next, const std::optional<SavedDropoutStates> &saved) {
  restart(next);
  if (!saved)
    return;
  loaded = saved;
  std::vector<std::string> lines;
  std::istringstream origin(saved->origin);
  for (std::string line; std::getline(origin, line);)
    lines.push_back(line);
  size_t slot = std::ranges::find(lines, describeSlot(rank)) - lines.begin();
  if (slot == lines.size() || saved->bytes.size() / lines.size() < size)
    return;
  std::string_view own =
      std::string_view(saved->bytes).substr(slot * (saved->bytes.size() / lines.size()), size);
  stream.copyIn(getOwnSlot(before), own.data(), size);
  // A rank whose shares of the batches were all empty has never drawn, and saved only zeros.
  before.isSeeded = own.find_first_not_of('\0') != std::string_view::npos;
}

} // namespace dropforge::runtime::cuda
