// The services that a module calls during one run.

#ifndef DROPFORGE_RUNTIME_EXECUTION_HOSTSERVICES_H
#define DROPFORGE_RUNTIME_EXECUTION_HOSTSERVICES_H

#include "runtime/Device.h"
#include "runtime/Execution/Arguments.h"
#include "runtime/Execution/Profile.h"

#include <exception>

namespace dropforge::runtime {

/// Where a run's results go, on the host.
class OutputSink {
public:
  virtual ~OutputSink() = default;
  virtual std::span<const DfTensor> getTensors() const = 0;
  /// Makes room for an output whose shape the run has found.
  virtual const DfTensor &resize(size_t index, const int64_t *shape) = 0;
};

class Run {
public:
  /// `blocks` hold the buffers of late size, and are kept from run to run.
  Run(const DfDescriptor &descriptor, Device &device, std::vector<Block> &blocks,
      const Arguments &arguments, OutputSink &outputs, Profile &profile)
      : descriptor(descriptor), device(device), blocks(blocks), arguments(arguments),
        outputs(outputs), profile(profile) {}

  /// Runs an entry point to its end, and throws its first failure.
  void complete(const DfEntryPoint &entry, DfCall call, const DfKey &key);

private:
  /// No exception may pass through the module's code, so the first waits for the end of the run.
  template <auto Method, typename Result, typename... Parameters>
  static Result serve(const DfCall *call, Parameters... parameters);
  static void launchOrBlame(const DfCall *call, int64_t index, DfTask task, void *const *buffers,
                            int64_t count, int64_t bytes, int64_t multiplies);

  void launch(int64_t index, DfTask task, void *const *buffers, int64_t count, int64_t bytes,
              int64_t multiplies);
  void callRoutine(int64_t index, void *const *buffers, const int64_t *values);
  int64_t read(const void *data, int64_t bytes);
  void *reserve(int64_t number, int64_t bytes, int64_t kept);
  void copy(void *to, const void *from, int64_t bytes);
  void deliver(int64_t output, const void *data, const int64_t *shape);
  void refuse(int64_t guard, int64_t lhs, int64_t rhs);
  void guard(const int64_t *sizes, int64_t operandCount);

  /// Tells the observer and the profile of a launch, which is `action`.
  void dispatch(int64_t index, int64_t bytes, int64_t multiplies, auto action);
  /// Waits for the device, and throws if a kernel's check has failed.
  void checkFaults();

  const DfDescriptor &descriptor;
  Device &device;
  std::vector<Block> &blocks;
  const Arguments &arguments;
  OutputSink &outputs;
  Profile &profile;
  DfCall frame = {};
  const int64_t *guardedSizes = nullptr;
  size_t guardedOperands = 0;
  std::exception_ptr failure;
  bool isReserving = false; ///< It stays set if that fails.
  std::optional<int64_t> blamedLaunch;
};

} // namespace dropforge::runtime

#endif
