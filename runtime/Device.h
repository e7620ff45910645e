// The interface to the hardware on which a module's kernels run and its buffers live: the CPU or a
// GPU.

#ifndef DROPFORGE_RUNTIME_DEVICE_H
#define DROPFORGE_RUNTIME_DEVICE_H

#include "runtime/Cancellation.h"
#include "runtime/GpuInterop.h"
#include "runtime/Loader/Module.h"

#include <optional>

namespace dropforge::runtime {

struct DeviceOptions {
  int threads = 0; ///< For a CPU. 0 means all cores that the process may use.
  int gpu = 0;     ///< The GPU's index, taken modulo the number of visible GPUs.
};

/// Is called back during a run, on the thread that runs the module's host code. That lets a trainer
/// overlap communication with the backward pass.
class LaunchObserver {
public:
  virtual ~LaunchObserver() = default;
  /// All launches before number `index` are done, or on a GPU are queued.
  virtual void beforeLaunch(int64_t index) = 0;
  /// Is called only on a CPU, whose other threads go on with the kernel meanwhile.
  virtual void betweenTasks() noexcept = 0;
};

/// The states of cuDNN's dropout generator, as a checkpoint holds them.
struct SavedDropoutStates {
  /// A line for each rank, with the GPU, the cuDNN and the stream for which its states are valid.
  std::string origin;
  /// A part for each rank, all of one size.
  std::string bytes;
};

/// One run of an entry point, as a device gets it.
struct Run {
  enum Outcome : uint8_t {
    Failed,
    Succeeded,
    /// It has succeeded, and only queued work that follows from its sizes and addresses.
    Repeatable
  };

  const DfEntryPoint &entry;
  const DfRunContext &context;
  const DfKey &key;
  /// The lists that `context.state` points to.
  std::span<const std::vector<void *>> state;
  /// False if a profile or an observer must see each launch.
  bool mayReplay;
  /// Runs the entry point's host code. A second call starts afresh.
  std::function<Outcome()> runHostCode;
};

class Device {
public:
  /// Opens the kind of device that the module is compiled for.
  static std::unique_ptr<Device> open(const Module &module, const DeviceOptions &options);
  virtual ~Device() = default;
  /// Opens a device that shares this one's threads, for a concurrent run. Only a CPU has any.
  virtual std::unique_ptr<Device> openSibling(const Module &module) const { return nullptr; }

  /// Whether kernels can use the host's addresses, so that nothing need be copied.
  virtual bool isHost() const = 0;
  virtual int getThreadCount() const = 0;
  /// Implements `df_session_borrow_threads`. Only a CPU does anything.
  virtual void borrowThreads(DfParallel parallel, int threads) {}
  /// The module's weights, at an address that kernels can read.
  virtual const char *getWeights() const = 0;

  /// Null on a CPU.
  virtual std::shared_ptr<GpuInterop> getInterop() const { return nullptr; }

  /// The block must not outlive the device.
  virtual Block allocate(size_t size) = 0;
  /// Allocates `size` bytes, and `room` more to grow into if the memory allows.
  Block allocateWithRoom(size_t size, size_t room);
  /// Makes `block` hold at least `size` bytes. It loses its contents if it has to grow.
  void reserve(Block &block, size_t size);
  virtual void clear(void *data, size_t size) = 0;
  /// Copies from the host, whose bytes may be reused once this returns.
  virtual void copyIn(void *data, const void *host, size_t size) = 0;
  /// Copies to the host, after all queued work, and waits for the copy.
  virtual void copyOut(void *host, const void *data, size_t size) = 0;
  virtual void copyWithin(void *to, const void *from, size_t size) = 0;
  /// Copies between `tensor`, which may have strides, and `dense`. Both are on the device.
  virtual void copyStrided(const Tensor &tensor, void *dense, Direction direction) = 0;

  /// On a GPU, the run's launches may still be queued afterwards.
  virtual void run(const Run &run) = 0;
  /// Whether the last run of `entry` was of a kind that a CUDA graph can replay.
  virtual bool isReplayable(const DfEntryPoint &entry) const { return false; }
  /// Implements `DfServices::launch`. Returns false if an element check is known to have failed.
  virtual bool launch(const DfRunContext &context, int64_t index, DfTask task, void *const *buffers,
                      int64_t count) = 0;
  /// Implements `DfServices::call_library`, which only a module for a GPU uses.
  virtual void callLibrary(int64_t index, const void *call, int64_t bytes) {}
  /// Waits for all queued work.
  virtual void wait() {}

  /// A failed element check, and the index of the launch that made it.
  struct Fault : DfFault {
    int64_t launch;
  };
  /// Makes the `downloads` to the host, and returns the first element check of this run that has
  /// failed. A GPU waits once for both, and not at all if it has neither downloads nor checks.
  virtual std::optional<Fault> collect(std::span<const Copy> downloads) = 0;

  /// The states from which the run with `key` would draw, or nothing if it would seed new ones.
  virtual std::optional<SavedDropoutStates> saveDropoutStates(const DfKey &key) {
    return std::nullopt;
  }
  /// Makes the run with `key` draw from `saved`. If those do not suit this device, it seeds anew.
  virtual void restoreDropoutStates(const DfKey &key,
                                    const std::optional<SavedDropoutStates> &saved) {}

  LaunchObserver *observer = nullptr;
  Cancellation *cancellation = nullptr; ///< Of the current run, if it can be cancelled.
  bool usesGraphs = true;               ///< Only a GPU has any.
  DfGraphCounts graphCounts = {};
};

/// Checks the number of threads that a caller asks for, and resolves 0 as `DeviceOptions` says.
int chooseThreadCount(int threads);

std::unique_ptr<Device> openCpu(const Module &module, int threads);
/// Exists only if `DROPFORGE_CUDA`. `gpu` is as in `DeviceOptions`.
std::unique_ptr<Device> openGpu(const Module &module, int gpu);
/// Exists only if `DROPFORGE_CUDA`. Fails unless the first GPU, its driver and the libraries can
/// run modules.
void checkGpu();

} // namespace dropforge::runtime

#endif
