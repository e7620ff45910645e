// Runs a session for a Python thread: without the GIL, beside other threads' runs, and until a
// `StopFlag` or a signal's handler cancels it.

#include "python/Bindings.h"

#include <ctime>
#include <optional>

#include <unistd.h>

namespace dropforge::python {
namespace {

/// A clock that is cheap enough to read before each task.
double readCoarseSeconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return double(now.tv_sec) + 1e-9 * double(now.tv_nsec);
}

/// The context of `DfRequest::is_cancelled`.
class Watcher {
public:
  /// A signal's handler may use the session, so none runs unless `runsHandlers`.
  Watcher(const StopFlag *stop, bool runsHandlers) : stop(stop), runsHandlers(runsHandlers) {}

  bool isCancelled() {
    if (stop && stop->isSet.load(std::memory_order_relaxed))
      return true;
    if (!runsHandlers || readCoarseSeconds() < nextCheck)
      return false;
    // Python handles signals only in the process's main thread.
    runsHandlers = gettid() == getpid();
    if (runsHandlers) {
      nb::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0)
        interruption.emplace();
    }
    nextCheck = readCoarseSeconds() + checkInterval;
    return interruption.has_value();
  }

  /// What a signal's handler has raised, such as KeyboardInterrupt.
  std::optional<nb::python_error> interruption;

private:
  /// Taking the GIL from a busy thread stalls the run for 5 ms, so it is done seldom.
  static constexpr double checkInterval = 0.25;

  const StopFlag *stop;
  bool runsHandlers;
  double nextCheck = readCoarseSeconds() + checkInterval;
};

} // namespace

SessionBase::Buffers SessionBase::serve(const DfBinding &binding, bool waits,
                                        const StopFlag *stop) {
  // The mutex would make a second caller wait, and then run on a state that it does not expect.
  bool hasState = df_module_state(module.get(), 0);
  if (hasState && isAdvancingState.exchange(true))
    throw RuntimeFailure(DF_BUSY, "the session keeps state, and another thread is running it; "
                                  "give each sequence a session of its own");
  auto clear = [](std::atomic<bool> *flag) { *flag = false; };
  std::unique_ptr<std::atomic<bool>, decltype(clear)> claim(hasState ? &isAdvancingState : nullptr);

  Watcher watcher(stop, /*runsHandlers=*/allowsConcurrentRuns);
  DfRequest request = {
      .binding = binding,
      .allocate_output = nullptr,
      .is_cancelled = [](void *own) { return int(static_cast<Watcher *>(own)->isCancelled()); },
      .context = &watcher};
  std::vector<DfBuffer *> outputs(df_module_info(module.get())->output_count);
  Buffers buffers;
  buffers.reserve(outputs.size());
  auto start = [&](DfError *error) {
    DfStatus status = df_session_serve(session, &request, outputs.data(), error);
    for (DfBuffer *output : outputs)
      buffers.emplace_back(output, df_buffer_release);
    if (waits && status != DF_OK)
      df_session_wait(session, nullptr); // Kernels of a failed run may still write the targets.
    return waits && status == DF_OK ? df_session_wait(session, error) : status;
  };
  try {
    std::mutex unshared;
    callLocked(allowsConcurrentRuns ? unshared : *mutex, &start);
  } catch (const RuntimeFailure &) {
    if (watcher.interruption)
      throw std::move(*watcher.interruption);
    throw;
  }
  return buffers;
}

nb::list SessionBase::run(const Feed &feed, const std::vector<Input> &targets,
                          const StopFlag *stop) {
  nb::list outputs;
  for (auto &buffer : serve(*Binding(feed, targets).get(), /*waits=*/false, stop)) {
    if (!buffer) {
      outputs.append(nb::none());
      continue;
    }
    const DfTensor &tensor = *df_buffer_tensor(buffer.get());
    OutputBytes bytes(const_cast<void *>(tensor.data), {df_tensor_size(&tensor)},
                      toOwner(buffer.release()));
    outputs.append(Output(getShape(tensor), bytes));
  }
  return outputs;
}

} // namespace dropforge::python
