// An NVIDIA GPU as a `Device`. The module's host code queues kernels and library calls on one
// stream, and waits only where it needs a value, and at the end of the run.

#include "runtime/CUDA/LibraryCalls.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <utility>

namespace dropforge::runtime {
namespace cuda {
namespace {

/// Has the driver compile the PTX. If that fails, only the driver's log says why.
Owned<CUmodule> loadKernels(const char *ptx) {
  std::array<char, 768> log = {};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void *, 2> values = {log.data(), std::bit_cast<void *>(log.size() - 1)};
  try {
    return {driver().cuModuleLoadDataEx, driver().cuModuleUnload, ptx,
            unsigned(options.size()),    options.data(),          values.data()};
  } catch (const Failure &cause) {
    std::ranges::replace(log, '\n', ' ');
    fail(cause.status, cause.what(), log[0] ? ": " : "", printable(log.data()));
  }
}

class GpuDevice : public Device {
public:
  GpuDevice(const Module &module, int gpu)
      : descriptor(module.getDescriptor()), launches(descriptor.launches, descriptor.launch_count),
        stream(gpu), faults(launches.size()) {
    if (std::stoi(descriptor.gpu_architecture + std::string_view("sm_").size()) >
        stream.getArchitecture())
      fail(DF_DEVICE_FAILED, "the module is for ", descriptor.gpu_architecture, ", but the ",
           stream.getGpuName(), " is sm_", stream.getArchitecture(),
           "; compile it for an older GPU with ", fixIt(OptionId::gpuArchitecture));
    code = loadKernels(descriptor.ptx);
    for (const DfLaunchInfo *launch : launches) {
      CUfunction kernel = nullptr;
      if (launch->routine == DF_NO_ROUTINE)
        driver().cuModuleGetFunction(&kernel, code, launch->kernel);
      kernels.push_back(kernel);
    }
    libraryCalls.emplace(stream, launches);
    // From a training module's ONNX file on, the weights serve only its exports.
    bool hasOnnx = descriptor.training && descriptor.training->onnx_bytes > 0;
    weights = stream.allocate(hasOnnx ? descriptor.training->onnx_offset : descriptor.weight_bytes);
    stream.copyIn(weights.getData(), descriptor.weights, weights.getSize());
    faultsOnDevice = stream.allocate(faults.size() * sizeof(DfFault));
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
  DropoutStates *findDropoutStates() { return libraryCalls->getDropoutStates(); }

  bool isHost() const override { return false; }
  int getThreadCount() const override { return 1; }
  const char *getWeights() const override { return static_cast<const char *>(weights.getData()); }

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

  void run(const DfEntryPoint &entry, const DfRunContext &context, const DfKey &key) override {
    ContextGuard contextGuard = stream.enter();
    stream.clear(faultsOnDevice.getData(), faultsOnDevice.getSize());
    if (DropoutStates *states = findDropoutStates())
      states->announceRun(key);
    entry.run(&context);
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
      if (blocks > 0)
        driver().cuLaunchKernel(kernels[index], unsigned(blocks), 1, 1,
                                unsigned(info.threads_per_block), 1, 1, 0, CUstream(stream),
                                arguments.data(), nullptr);
    });
    return true;
  }

  void callLibrary(int64_t index, const void *call, int64_t bytes) override {
    const DfLaunchInfo &info = *launches[index];
    blameNodes(info, [&] { libraryCalls->queue(DfRoutine(info.routine), call, bytes); });
  }

  void wait() override { stream.wait(); }

  std::optional<Fault> findFault() override {
    stream.copyOut(faults.data(), faultsOnDevice.getData(), faultsOnDevice.getSize());
    for (int64_t index = 0; const DfFault &fault : faults) {
      if (fault.check != 0)
        return Fault{fault, index};
      ++index;
    }
    return std::nullopt;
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
  Owned<CUmodule> code;
  Block weights, faultsOnDevice;
  std::vector<DfFault> faults;     ///< One for each launch, as is `faultsOnDevice`.
  std::vector<CUfunction> kernels; ///< Null where the launch is a library call.
  std::optional<LibraryCalls> libraryCalls;
  std::vector<void *> arguments; ///< Of the current launch. A member, so that none allocates.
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
