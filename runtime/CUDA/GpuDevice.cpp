// An NVIDIA GPU as a `Device`. The module's host code queues kernels and library calls on one
// stream, unless a CUDA graph replays them. The host waits only where it needs a value: an output,
// a data-dependent size, or the result of an element check.

#include "runtime/CUDA/GraphCache.h"
#include "runtime/CUDA/Interop.h"
#include "runtime/CUDA/LibraryCalls.h"
#include "runtime/CUDA/LoadedModule.h"
#include "runtime/CUDA/StridedCopy.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <map>
#include <utility>

namespace dropforge::runtime {
namespace cuda {
namespace {

class GpuDevice : public Device {
public:
  GpuDevice(const Module &module, int gpu)
      : descriptor(module.getDescriptor()), launches(descriptor.launches, descriptor.launch_count),
        stream(gpu), loaded(LoadedModule::open(descriptor, stream)), interop(makeInterop(stream)),
        faultsOnDevice(stream.allocate(launches.size() * sizeof(DfFault))), faults(launches.size()),
        libraryCalls(stream, launches), stridedCopy(stream), graphs(stream, descriptor) {
    clearFaults();
  }

  ~GpuDevice() override {
    try {
      closing.emplace(stream.getContext());
      stream.wait();
    } catch (const Failure &) { // NOLINT(bugprone-empty-catch)
      // The GPU has failed, and the run in which that happened has reported it.
    }
  }

  const Stream &getStream() const { return stream; }
  DropoutStates *findDropoutStates() { return libraryCalls.getDropoutStates(); }

  bool isHost() const override { return false; }
  int getThreadCount() const override { return 1; }
  const char *getWeights() const override { return loaded->getWeights(); }
  std::shared_ptr<GpuInterop> getInterop() const override { return interop; }

  Block allocate(size_t size) override { return stream.allocate(size); }
  void clear(void *data, size_t size) override { stream.clear(data, size); }
  void copyIn(void *data, const void *host, size_t size) override {
    stream.copyIn(data, host, size);
  }
  void copyOut(void *host, const void *data, size_t size) override {
    stream.copyOut(host, data, size);
  }

  void copyWithin(void *to, const void *from, size_t size) override {
    if (size > 0)
      stream.copyWithin(to, from, size);
  }
  void copyStrided(const Tensor &tensor, void *dense, Direction direction) override {
    stridedCopy.queue(tensor, dense, direction);
  }

  void run(const Run &run) override {
    ContextGuard contextGuard = stream.enter();
    DropoutStates *states = findDropoutStates();
    if (states)
      states->announceRun(run.key);
    if (!usesGraphs)
      graphs.clear();
    bool mayReplay = usesGraphs && run.mayReplay;
    if (Graph *graph = mayReplay ? graphs.find(run) : nullptr; graph && replay(*graph, run))
      return;
    queued = {};
    Run::Outcome outcome = run.runHostCode();
    queued.usesDropoutStates = states && states->hasBegun();
    bool isWorthy = mayReplay && outcome == Run::Repeatable && GraphCache::isWorthCapturing(queued);
    if (outcome != Run::Failed)
      replayableEntries[&run.entry] = isWorthy;
    if (isWorthy)
      graphs.noteRun(queued);
  }

  bool isReplayable(const DfEntryPoint &entry) const override {
    auto found = replayableEntries.find(&entry);
    return usesGraphs && found != replayableEntries.end() && found->second;
  }

  /// Kernels after a failed element check still run. That is safe, since a failed check skips the
  /// access that it protects, and it saves a wait after each launch.
  bool launch(const DfRunContext &context, int64_t index, DfTask, void *const *buffers,
              int64_t count) override {
    const DfLaunchInfo &info = *launches[index];
    blameNodes(info, [&] {
      int64_t blocks = (count + info.tasks_per_block - 1) / info.tasks_per_block;
      if (blocks > INT32_MAX)
        fail(DF_RUN_FAILED, "its ", count, " tasks are too many for a GPU");
      DfFault *fault = static_cast<DfFault *>(faultsOnDevice.getData()) + index;
      arguments = {&count, static_cast<void *>(&fault)};
      for (int64_t &symbol : std::span(context.symbols, descriptor.symbol_count))
        arguments.push_back(&symbol);
      for (void *const &buffer : std::span(buffers, info.buffer_count))
        arguments.push_back(static_cast<void *>(const_cast<void **>(&buffer)));
      ++queued.launches;
      if (info.check_count > 0)
        queued.hasChecks = hasUnreadChecks = true;
      if (blocks > 0)
        driver().cuLaunchKernel(loaded->getKernel(index), unsigned(blocks), 1, 1,
                                unsigned(info.threads_per_block), 1, 1, 0, CUstream(stream),
                                arguments.data(), nullptr);
    });
    return true;
  }

  void callLibrary(int64_t index, const void *call, int64_t bytes) override {
    const DfLaunchInfo &info = *launches[index];
    ++queued.launches;
    blameNodes(info, [&] { libraryCalls.queue(DfRoutine(info.routine), call, bytes); });
  }

  void wait() override { stream.wait(); }

  std::optional<Fault> collect(std::span<const Copy> downloads) override {
    if (!hasUnreadChecks) {
      if (!downloads.empty())
        stream.copyOut(downloads);
      return std::nullopt;
    }
    allDownloads.assign(downloads.begin(), downloads.end());
    allDownloads.push_back({faults.data(), faultsOnDevice.getData(), faultsOnDevice.getSize()});
    stream.copyOut(allDownloads);
    hasUnreadChecks = false;
    auto first = std::ranges::find_if(faults, &DfFault::check);
    if (first == faults.end())
      return std::nullopt;
    clearFaults();
    return Fault{*first, first - faults.begin()};
  }

  std::optional<SavedDropoutStates> saveDropoutStates(const DfKey &key) override {
    DropoutStates *states = findDropoutStates();
    return states ? states->save(key) : std::nullopt;
  }
  void restoreDropoutStates(const DfKey &key,
                            const std::optional<SavedDropoutStates> &saved) override {
    if (DropoutStates *states = findDropoutStates())
      states->restore(key, saved);
  }

private:
  /// The faults stay zero until a check fails, so a run need not clear them.
  void clearFaults() { stream.clear(faultsOnDevice.getData(), faultsOnDevice.getSize()); }

  /// Launches the run's graph, and captures it first if it is new. Returns false, with none of the
  /// run's launches queued, if it cannot.
  bool replay(Graph &graph, const Run &run) {
    // Seeding cuDNN's states waits, so it cannot be in a graph.
    if (graph.work.usesDropoutStates && !findDropoutStates()->prepareToDraw())
      return false;
    if (std::exchange(graph.isNew, false)) {
      graph.executable = stream.capture([&] { return run.runHostCode() == Run::Repeatable; });
      ++(graph.executable ? graphCounts.captures : graphCounts.failed_captures);
    }
    if (!graph.executable)
      return false;
    driver().cuGraphLaunch(CUgraphExec(graph.executable), CUstream(stream));
    ++graphCounts.replays;
    hasUnreadChecks |= graph.work.hasChecks;
    return true;
  }

  /// Runs `action`, and adds the names of the launch's ONNX nodes to any failure.
  static void blameNodes(const DfLaunchInfo &launch, auto action) {
    try {
      action();
    } catch (const Failure &cause) {
      fail(cause.status, "node ", quote(launch.nodes), ": ", cause.what());
    }
  }

  /// Set by the destructor. It is declared first, so that the other members are destroyed while the
  /// stream's context is current.
  std::optional<ContextGuard> closing;
  const DfDescriptor &descriptor;
  std::span<const DfLaunchInfo *const> launches;
  Stream stream;
  std::shared_ptr<const LoadedModule> loaded;
  std::shared_ptr<GpuInterop> interop;
  Block faultsOnDevice;
  std::vector<DfFault> faults; ///< One for each launch, as is `faultsOnDevice`.
  /// Whether a kernel with element checks has been queued since the faults were last read.
  bool hasUnreadChecks = false;
  LibraryCalls libraryCalls;
  StridedCopy stridedCopy;
  GraphCache graphs;
  std::map<const DfEntryPoint *, bool> replayableEntries;
  QueuedWork queued; ///< By the current run.

  // These are members so that a run allocates nothing.
  std::vector<void *> arguments;
  std::vector<Copy> allDownloads;
};

} // namespace

const Stream &getStream(const Device &gpu) {
  return static_cast<const GpuDevice &>(gpu).getStream();
}

DropoutStates *findDropoutStates(Device &gpu) {
  return static_cast<GpuDevice &>(gpu).findDropoutStates();
}

} // namespace cuda

/// Creates no context, since one would take some of the GPU's memory.
void checkGpu() {
  constexpr int oldestArchitecture = 75;
  CUdevice device = 0;
  cuda::driver().cuInit(0);
  cuda::driver().cuDeviceGet(&device, 0);
  if (int architecture = cuda::findArchitecture(device); architecture < oldestArchitecture)
    fail(DF_DEVICE_FAILED, "the GPU is sm_", architecture, ", but the oldest supported is sm_",
         oldestArchitecture);
  cuda::cudnn();
  cuda::cublasLt();
}

std::unique_ptr<Device> openGpu(const Module &module, int gpu) {
  cuda::ContextGuard contextGuard;
  return std::make_unique<cuda::GpuDevice>(module, gpu);
}

} // namespace dropforge::runtime
