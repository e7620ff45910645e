// What the bindings of sessions and trainers share. They are thin wrappers of the C API: the
// package's Python code checks arguments and provides the public interface.

#ifndef DROPFORGE_PYTHON_BINDINGS_H
#define DROPFORGE_PYTHON_BINDINGS_H

#include "dropforge/runtime.h"
#include "lib/Support/RuntimeFailure.h"
#include "python/Messages.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <memory>
#include <mutex>

namespace dropforge::python {

// Arrays are passed as plain bytes, since nanobind does not know every type that NumPy can hold.
using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using MutableBytes = nb::ndarray<uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
/// A name, a `DfElementType`, a shape and the elements.
using Input = std::tuple<std::string, int, std::vector<int64_t>, InputBytes>;
/// A shape and the elements.
using Output = std::tuple<std::vector<int64_t>, OutputBytes>;

/// A name, and a DLPack tensor in a GPU's memory.
using GpuInput = std::pair<std::string, nb::ndarray<nb::ro>>;
/// The same for a tensor that takes an output.
using GpuTarget = std::pair<std::string, nb::ndarray<>>;
/// A run's inputs on the host, those on the GPU, and the CUDA stream in which the latter are ready.
using Feed = std::tuple<std::vector<Input>, std::vector<GpuInput>, uintptr_t>;

/// The tensors point into `inputs`.
std::vector<DfTensor> toTensors(const std::vector<Input> &inputs);

inline std::vector<int64_t> getShape(const DfTensor &tensor) {
  return {tensor.shape, tensor.shape + tensor.rank};
}

// These throw for a type that the other side lacks. `name` is the tensor's, for the message.
DfElementType fromDlpack(const char *name, nb::dlpack::dtype type);
nb::dlpack::dtype toDlpack(const char *name, DfElementType type);

/// A Python object that releases the buffer when it is destroyed.
inline nb::capsule toOwner(DfBuffer *buffer) {
  return {buffer, [](void *own) noexcept { df_buffer_release(static_cast<DfBuffer *>(own)); }};
}

/// A `DfBinding` that points into the constructor's arguments.
class Binding {
public:
  explicit Binding(const Feed &feed, const std::vector<Input> &targets = {});
  /// Leaves the outputs on the GPU.
  Binding(const Feed &feed, const std::vector<GpuTarget> &targets);
  Binding(const Binding &) = delete;

  const DfBinding *get() const { return &binding; }

private:
  std::vector<DfTensorView> inputs, outputs;
  DfBinding binding = {};
};

/// Calls a function of the C API without the GIL, and throws if it fails. It holds `mutex` during
/// the call, and returns the lock so that the caller can go on to read the call's results.
template <typename Function, typename... Arguments>
std::unique_lock<std::mutex> callLocked(std::mutex &mutex, Function *function,
                                        Arguments... arguments) {
  std::unique_lock lock(mutex, std::defer_lock);
  DfError error;
  DfStatus status = DF_OK;
  {
    nb::gil_scoped_release release;
    lock.lock();
    status = (*function)(arguments..., &error);
  }
  if (status != DF_OK)
    throw RuntimeFailure::fromLastCall(status, error, spellAsKeyword);
  return lock;
}

/// What `RunOptions.terminate` sets, from any thread.
struct StopFlag {
  std::atomic<bool> isSet = false;
};

/// The base of `Session` and `Trainer`: a loaded module, and the session that evaluates it. Python
/// threads may share one. A mutex serialises all their calls that the runtime cannot overlap.
class SessionBase {
public:
  explicit SessionBase(const nb::bytes &path);

  /// A name, type name, shape and whether it is optional, for each tensor that `find` gives.
  nb::list describe(const DfTensorSpec *(*find)(const DfModule *, size_t)) const;
  nb::dict getMetadata() const;
  const char *getCpu() const { return df_module_info(module.get())->cpu; }
  /// An `Output` for each output, or None for one that has gone to one of the `targets`.
  nb::list run(const Feed &feed, const std::vector<Input> &targets, const StopFlag *stop);
  /// A `GpuOutput` for each output, or None for one that has gone to one of the `targets`.
  nb::list runOnGpu(const Feed &feed, const std::vector<GpuTarget> &targets, bool waits,
                    const StopFlag *stop);

  int getGpu() const { return df_session_gpu(session); }
  void setCudaGraphs(bool enabled) { df_session_set_cuda_graphs(session, enabled); }
  auto getGraphCounts() const {
    const DfGraphCounts &counts = *df_session_graph_counts(session);
    return std::tuple(counts.captures, counts.replays, counts.failed_captures);
  }

protected:
  template <typename Function, typename... Arguments>
  std::unique_lock<std::mutex> call(Function *function, Arguments... arguments) {
    return callLocked(*mutex, function, arguments...);
  }

  /// A trainer with a communicator uses the communicators' mutex instead of its own.
  std::mutex *mutex = &ownMutex;
  std::unique_ptr<DfModule, void (*)(DfModule *)> module = {nullptr, df_module_release};
  DfSession *session = nullptr;
  /// Whether runs need no lock, since no other call changes what they read.
  bool allowsConcurrentRuns = false;

private:
  using Buffers = std::vector<std::unique_ptr<DfBuffer, void (*)(DfBuffer *)>>;
  /// Runs the model, and then waits for the GPU if `waits`.
  Buffers serve(const DfBinding &binding, bool waits, const StopFlag *stop);

  std::atomic<bool> isAdvancingState = false;
  std::mutex ownMutex;
};

void bindDlpackSession(nb::module_ &extension);
void bindGpuMemory(nb::module_ &extension);
void bindGpuOutput(nb::module_ &extension);
void bindTrainer(nb::module_ &extension);

} // namespace dropforge::python

#endif
