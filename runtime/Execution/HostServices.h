// Implements `DfServices`: the functions that a module's host code calls during one run.

#ifndef DROPFORGE_RUNTIME_EXECUTION_HOSTSERVICES_H
#define DROPFORGE_RUNTIME_EXECUTION_HOSTSERVICES_H

#include "runtime/Device.h"
#include "runtime/Execution/Arguments.h"
#include "runtime/Execution/Profile.h"

#include <exception>

namespace dropforge::runtime {

/// Where a run's results go: the outputs, and then the next states.
class OutputSink {
public:
  virtual ~OutputSink() = default;
  /// The outputs as `plan` has sized them. One of data-dependent shape is empty until `resize`.
  virtual Tensors getTensors() const = 0;
  /// Makes room for an output whose shape the run has found.
  virtual const Tensor &resize(size_t index, const int64_t *shape) = 0;
};

/// A shape check that does not hold. `HostServices` throws it as it is, since another variant of
/// the model may serve the run.
struct FailedShapeCheck {
  int64_t index;
  /// The two sizes that it compared, if it was made in the middle of the run.
  std::optional<std::pair<int64_t, int64_t>> sides = std::nullopt;
};

/// Lives for one run.
class HostServices {
public:
  /// `blocks` hold the buffers of data-dependent size, and are kept from run to run.
  HostServices(const Module &module, Device &device, std::vector<Block> &blocks,
               const Arguments &arguments, OutputSink &outputs, Profile &profile)
      : descriptor(module.getDescriptor()), migration(module.getMigration()), device(device),
        blocks(blocks), arguments(arguments), outputs(outputs), profile(profile) {}

  /// Runs an entry point's host code, and throws its first failure. On a GPU, its launches may
  /// still be queued afterwards. `buffers` lacks only the services, and `state` is as in `Run`.
  void run(const DfEntryPoint &entry, const DfRunContext &buffers, const DfKey &key,
           std::span<const std::vector<void *>> state);
  /// Calls `Device::collect`, and throws if an element check has failed.
  void collect(std::span<const Copy> downloads);

private:
  /// Adapts a method to its slot in `DfServices`. No exception may pass through the module's code,
  /// so the first is stored until the end of the run, and all later services do nothing.
  template <auto Method, typename Result, typename... Parameters>
  static Result forward(const DfRunContext *context, Parameters... parameters);
  /// `forward` for `launch`, which also notes whose results a failed `reserve` was for.
  static void forwardLaunch(const DfRunContext *context, int64_t index, DfTask task,
                            void *const *buffers, int64_t count, int64_t bytes, int64_t multiplies);

  // abi.h documents these, under the same names.
  void launch(int64_t index, DfTask task, void *const *buffers, int64_t count, int64_t bytes,
              int64_t multiplies);
  void callUntyped(int64_t index, void *const *buffers, const int64_t *values);
  int64_t read(const void *data, int64_t bytes);
  void *reserve(int64_t number, int64_t bytes, int64_t kept);
  void copy(void *to, const void *from, int64_t bytes);
  void deliver(int64_t output, const void *data, const int64_t *shape);
  void failShapeCheck(int64_t index, int64_t lhs, int64_t rhs);
  void useGuardPages(const int64_t *sizes, int64_t operandCount);
  void callLibrary(int64_t index, const void *call, int64_t bytes);

  /// Runs `action`, which is launch number `index`, and tells the observer and the profile of it.
  void dispatch(int64_t index, int64_t bytes, int64_t multiplies, auto action);
  void checkCancellation() const;

  const DfDescriptor &descriptor;
  const Migration *migration;
  Device &device;
  std::vector<Block> &blocks;
  const Arguments &arguments;
  OutputSink &outputs;
  Profile &profile;
  DfRunContext context = {};
  const int64_t *guardPageSizes = nullptr;
  size_t guardPageOperands = 0;
  std::exception_ptr failure;
  /// Whether the host code has only queued work so far.
  bool isRepeatable = true;
  /// True during `reserve`, and from a `reserve` that has failed until the next launch.
  bool isReserving = false;
  /// The launch whose results could not be allocated, which the message names.
  std::optional<int64_t> blamedLaunch;
};

} // namespace dropforge::runtime

#endif
