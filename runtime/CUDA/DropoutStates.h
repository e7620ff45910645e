// The states of cuDNN's dropout generator, kept in step with a session's `DfKey`.
//
// Dropforge's own generator is a pure function of the key. cuDNN's has a buffer of states, which
// each draw advances, and which is too slow to seed in every run. So there are two snapshots:
//
//     before --copy--> after --the run's draws advance it-->
//
// If the next run's key is one step further, the last run has succeeded, and `after` is copied to
// `before`. If the key is the same, the last run has failed, and `before` is copied back to give
// the same masks again. Any other key means a new seed, and the first draw seeds the states. Draws
// thus always use one address, which a CUDA graph can hold.
//
// With several ranks, a snapshot has a slot for each. An allgather fills the other ranks' slots
// after each backward pass, so that any one rank can save a checkpoint from which all resume.

#ifndef DROPFORGE_RUNTIME_CUDA_DROPOUTSTATES_H
#define DROPFORGE_RUNTIME_CUDA_DROPOUTSTATES_H

#include "runtime/CUDA/Stream.h"

#include <vector>

namespace dropforge::runtime::cuda {

class DropoutStates {
public:
  explicit DropoutStates(Stream &stream);

  /// The size in bytes of one rank's states.
  size_t getSize() const { return size; }
  /// The GPU's name and cuDNN's version. Saved states are valid only on the same platform.
  const std::string &getPlatform() const { return platforms[rank]; }
  /// Makes a slot of at least `largestSize` bytes for each rank, given the ranks' platforms.
  void setRanks(size_t ownRank, std::vector<std::string> allPlatforms, size_t largestSize);

  /// Notes the key of the run that is starting. The states follow only at its first draw, since a
  /// run that draws nothing, such as a trainer's evaluation, must leave them alone.
  void announceRun(const DfKey &next) { announcedKey = next; }
  /// Whether the announced run has drawn, or `prepareToDraw` has been called for it.
  bool hasBegun() const { return !announcedKey; }
  /// Readies the states for the announced run. Returns false if its first draw has to seed them.
  bool prepareToDraw();
  /// Sets `after` to the states that the run with the key `next` starts from.
  void begin(const DfKey &next);
  /// A descriptor that draws with `ratio` from this rank's states, valid until the next call.
  /// `nodeSeed` matters only if this draw has to seed the states.
  cudnnDropoutDescriptor_t describe(float ratio, uint64_t nodeSeed);

  /// The slots that the current run changes, in the ranks' order.
  const Block &getSlots() const { return after.slots; }
  size_t getSlotSize() const { return slotSize; }

  /// Implements `Device::saveDropoutStates`.
  std::optional<SavedDropoutStates> save(const DfKey &next) const;
  /// Implements `Device::restoreDropoutStates`.
  void restore(const DfKey &next, const std::optional<SavedDropoutStates> &saved);

private:
  struct Snapshot {
    Block slots;
    bool isSeeded = false; ///< Whether this rank's slot is seeded. If not, it holds zeros.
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
  /// A slot's platform and stream, as one line of a checkpoint's metadata.
  std::string describeSlot(size_t slot) const;

  Stream &stream;
  size_t size = 0, slotSize = 0, rank = 0;
  std::vector<std::string> platforms;
  Owned<cudnnDropoutDescriptor_t> descriptor;
  std::optional<DfKey> announcedKey;
  std::optional<DfKey> key; ///< The key of the last run that drew masks.
  Snapshot before, after;   ///< The states at the start and at the end of that run.
  /// Whether `before` is the result of an earlier run, and so has every rank's slot.
  bool hasAdvanced = false;
  /// What a checkpoint held. Only this rank's slot is restored from it, so a save before the next
  /// run writes this copy.
  std::optional<SavedDropoutStates> loaded;
};

/// The states of a device from `openGpu`, or null if its module has no cuDNN dropout.
DropoutStates *findDropoutStates(Device &gpu);

} // namespace dropforge::runtime::cuda

#endif
