// The states of cuDNN's dropout generator, kept in step with a `DfKey`.

#ifndef DROPFORGE_RUNTIME_CUDA_DROPOUTSTATES_H
#define DROPFORGE_RUNTIME_CUDA_DROPOUTSTATES_H

#include "runtime/CUDA/Stream.h"

#include <vector>

namespace dropforge::runtime::cuda {

/// cuDNN advances its states with each draw, and seeding them is too slow to do in each run. So a
/// run draws from a copy, which the next run starts from only if its key is one step further. A
/// run that has failed is repeated with the same key, and so gets the same masks.
///
/// Among several ranks the states have a slot for each. An allgather fills the others' slots after
/// each pass, so that any one rank can save a checkpoint from which all resume.
class DropoutStates {
public:
  explicit DropoutStates(Stream &stream);

  /// In bytes, for one rank.
  size_t getSize() const { return size; }
  /// The GPU's name and cuDNN's version. States mean nothing to another pair.
  const std::string &getPlatform() const { return platforms[rank]; }
  /// Makes a slot of at least `largestSize` for each rank, given the ranks' platforms.
  void divide(size_t ownRank, std::vector<std::string> allPlatforms, size_t largestSize);

  /// Sets the states to those that the run of `next` starts from.
  void begin(const DfKey &next);
  /// Attaches this rank's states to `descriptor`. The first draw after a new key seeds them.
  void attach(cudnnDropoutDescriptor_t descriptor, float ratio, uint64_t nodeSeed);

  /// The slots that the current run changes, in the ranks' order.
  const Block &getSlots() const { return after.slots; }
  size_t getSlotSize() const { return slotSize; }

  /// As `Device::saveDropoutStates` and `Device::restoreDropoutStates`.
  std::optional<Device::DropoutStates> save(const DfKey &next) const;
  void restore(const DfKey &next, const std::optional<Device::DropoutStates> &saved);

private:
  struct Snapshot {
    Block slots;
    bool isSeeded = false; ///< Of this rank's slot, which holds zeros otherwise.
  };

  void *getOwnSlot(const Snapshot &snapshot) const {
    return static_cast<char *>(snapshot.slots.getData()) + rank * slotSize;
  }
  /// Whether `next` is the last run's key, advanced by that many `steps`.
  bool follows(const DfKey &next, uint64_t steps) const {
    return key && next.seed == key->seed && next.stream == key->stream &&
           next.step == key->step + steps;
  }
  /// Makes `next` the key, with states that are not seeded yet.
  void restart(const DfKey &next);
  /// One line of a checkpoint's metadata.
  std::string describeSlot(size_t slot) const;

  Stream &stream;
  size_t size = 0, slotSize = 0, rank = 0;
  std::vector<std::string> platforms;
  std::optional<DfKey> key;
  Snapshot before, after; ///< The run of `key`.
  /// Whether `before` comes from an earlier run. If not, `loaded` has all that is known of it.
  bool hasAdvanced = false;
  std::optional<Device::DropoutStates> loaded;
};

/// Those of a device that `openCuda` gave. Null if cuDNN draws no mask.
DropoutStates *findDropoutStates(Device &gpu);

} // namespace dropforge::runtime::cuda

#endif
