// Gives each input and output of a run an address that the kernels can use.
//
// That is the tensor's own address if possible. Otherwise the tensor is staged: it has a place in a
// block on the device, to which an input is copied before the run, and from which an output is
// copied after it. These are staged:
//
// - A tensor with strides, and an output that overlaps an input.
// - On a GPU, a tensor on the host, or one that does not start on a multiple of 16 bytes.
// - On a GPU, a small tensor that is at a new address in run after run, as the slices of a data set
//   are. A CUDA graph holds addresses, so the run could otherwise never be replayed.

#ifndef DROPFORGE_RUNTIME_EXECUTION_STAGING_H
#define DROPFORGE_RUNTIME_EXECUTION_STAGING_H

#include "runtime/Execution/Arguments.h"

#include <algorithm>
#include <array>

namespace dropforge::runtime {

/// The last `Count` distinct values of a sequence.
template <size_t Count>
class RecentValues {
public:
  /// Adds a value, and returns whether it was among them already.
  bool note(size_t value) {
    if (std::ranges::count(values, value) > 0)
      return true;
    values[added++ % Count] = value;
    return false;
  }

private:
  std::array<size_t, Count> values = {};
  size_t added = 0;
};

/// Serves one entry point, and its variants.
class Staging {
public:
  Staging(Device &device, size_t stateCount) : device(device), stateCount(stateCount) {}

  /// Chooses the addresses for a run. The states follow the `outputs`, and are never staged.
  /// The tensors must stay where they are until the run has ended.
  void place(const DfEntryPoint &entry, Arguments &arguments, Tensors outputs);
  /// Those of the inputs, and then those of the outputs.
  std::span<void *const> getAddresses() const { return addresses; }
  /// Whether any input or output is in the GPU's memory.
  bool sharesGpuMemory() const;

  void copyInputs();
  /// Appends the copies that bring outputs from a GPU to the host.
  void listDownloads(std::vector<Copy> &downloads) const;
  /// Puts all other staged outputs in their places, after the downloads of a run that succeeded.
  void copyOutputs();

private:
  /// An input or an output.
  struct Slot {
    /// Null if the buffer is on the device and the session's own, as a default or a state is.
    const Tensor *tensor = nullptr;
    size_t bytes = 0; ///< As planned, so 0 for an output of data-dependent shape.
    bool isStaged = false;
    /// Whether a tensor on the host goes to or from a GPU by way of `bounce`. A copy between the
    /// two is dense, and a download happens even if the run fails.
    bool bounces = false;
    Block bounce;
    RecentValues<8> recentAddresses;
    unsigned newAddresses = 0; ///< How many runs in a row have had an address that is not recent.
  };

  bool overlapsInput(const Tensor &output) const;
  /// Notes the slot's address, and returns whether it keeps changing.
  static bool isWandering(Slot &slot);
  void chooseRoute(Slot &slot, bool mayReplay);
  bool crossesToHost(const Slot &slot) const { return !device.isHost() && !slot.tensor->isOnGpu; }

  Device &device;
  size_t stateCount, inputCount = 0;
  std::vector<Slot> slots;
  std::vector<void *> addresses;
  Block block;
  RecentValues<64> recentSizes; ///< Hashes of the symbols' values.
};

} // namespace dropforge::runtime

#endif
