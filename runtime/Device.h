// Where a module's kernels run, and its buffers live.

#ifndef DROPFORGE_RUNTIME_DEVICE_H
#define DROPFORGE_RUNTIME_DEVICE_H

#include "runtime/Loader/Module.h"
#include "runtime/Memory.h"

#include <optional>

namespace dropforge::runtime {

struct Hardware {
  int threads = 0; ///< For a CPU. 0 for all cores that the process may use.
  int gpu = 0;     ///< Counts round those that the process can see.
};

/// Gets a turn now and then during a run, on the thread that runs the module's host code.
class RunObserver {
public:
  virtual ~RunObserver() = default;
  /// All earlier launches are done, or on a GPU are queued.
  virtual void beforeLaunch(int64_t index) = 0;
  /// Only on a CPU, whose other threads go on with the kernel.
  virtual void betweenTasks() noexcept = 0;
};

class Device {
public:
  /// The one that the module is compiled for.
  static std::unique_ptr<Device> open(const Module &module, const Hardware &hardware);
  virtual ~Device() = default;

  /// Whether kernels can use the host's addresses, so that nothing need be copied.
  virtual bool isHost() const = 0;
  virtual int getThreadCount() const = 0;
  virtual const char *getWeights() const = 0;

  /// The block must not outlive the device.
  virtual Block allocate(size_t size) = 0;
  virtual void clear(void *data, size_t size) = 0;
  /// The host's bytes are free again when these return.
  virtual void copyIn(void *data, const void *host, size_t size) = 0;
  virtual void copyOut(void *host, const void *data, size_t size) = 0;
  virtual void copyWithin(void *to, const void *from, size_t size) = 0;

  struct Fault : DfFault {
    int64_t launch;
  };
  /// Queues all that an entry point asks for.
  virtual void run(const DfEntryPoint &entry, const DfCall &call, const DfKey &key) = 0;
  /// As in `DfServices`. False if a check is known to have failed.
  virtual bool launch(const DfCall &call, int64_t index, DfTask task, void *const *buffers,
                      int64_t count) = 0;
  virtual void callRoutine(int64_t index, void *const *buffers, const int64_t *values) {}
  virtual void wait() {}
  /// Waits for what is queued, and gives the first check of this run that failed.
  virtual std::optional<Fault> findFault() = 0;

  /// cuDNN's dropout states. They mean something only to the same kind of GPU and library.
  /// `origin` has a line for each rank, and `bytes` as many equal parts.
  struct DropoutStates {
    std::string origin, bytes;
  };
  /// Nothing if there are none for `key`.
  virtual std::optional<DropoutStates> saveDropoutStates(const DfKey &key) { return std::nullopt; }
  /// Without states that suit this device, the next run seeds new ones from its key.
  virtual void restoreDropoutStates(const DfKey &key, const std::optional<DropoutStates> &states) {}

  RunObserver *observer = nullptr;
  /// The key of a trainer among several ranks. It tells a rank with an empty part, which runs no
  /// pass, which step the others are in.
  const DfKey *trainerKey = nullptr;
};

std::unique_ptr<Device> openCuda(const Module &module, int gpu);
/// Throws unless the first GPU, its driver and the libraries can run modules.
void checkCuda();

} // namespace dropforge::runtime

#endif
