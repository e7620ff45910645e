// An NVIDIA GPU as a device.

#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <utility>

namespace dropforge::runtime {
namespace cuda {
namespace {

/// Has the driver compile the PTX. If that fails, only its log says why.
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

class Gpu : public Device {
public:
  Gpu(const Module &module, int gpu)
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
      if (launch->parameter_count == 0)
        driver().cuModuleGetFunction(&kernel, code, launch->kernel);
      steps.push_back({kernel, kernel ? nullptr : &findRoutines(*launch)});
    }
    // The ONNX file comes last, and no kernel reads it.
    bool hasOnnx = descriptor.training && descriptor.training->onnx_bytes > 0;
    weights = stream.allocate(hasOnnx ? descriptor.training->onnx_offset : descriptor.weight_bytes);
    stream.copyIn(weights.getData(), descriptor.weights, weights.getSize());
    faultsOnDevice = stream.allocate(faults.size() * sizeof(DfFault));
  }

  ~Gpu() override {
    try {
      closing.emplace(stream.getContext());
      stream.wait();
    } catch (const Failure &) { // NOLINT(bugprone-empty-catch)
      // The call that caused it has reported it.
    }
  }

  const Stream &getStream() const { return stream; }
  cuda::DropoutStates *findDropoutStates() { return dropout ? &dropout->getStates() : nullptr; }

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

  void run(const DfEntryPoint &entry, const DfCall &call, const DfKey &key) override {
    ContextKeeper keeper = stream.enter();
    stream.clear(faultsOnDevice.getData(), faultsOnDevice.getSize());
    if (dropout)
      dropout->beginRun(key);
    entry.run(&call);
  }

  /// Kernels after a failed check still run. That is safe, since a check keeps its own access from
  /// happening, and it saves a wait after each.
  bool launch(const DfCall &call, int64_t index, DfTask, void *const *buffers,
              int64_t count) override {
    constexpr int64_t threadsPerWarp = 32, warpsPerBlock = 4;
    queue(index, [&] {
      int64_t blocks = (count + warpsPerBlock - 1) / warpsPerBlock;
      if (blocks > INT32_MAX)
        fail(DF_RUN_FAILED, "its ", count, " tasks are too many for a GPU");
      DfFault *fault = static_cast<DfFault *>(faultsOnDevice.getData()) + index;
      arguments = {&count, static_cast<void *>(&fault)};
      for (int64_t &symbol : std::span(call.symbols, descriptor.symbol_count))
        arguments.push_back(&symbol);
      for (void *const &buffer : std::span(buffers, launches[index]->buffer_count))
        arguments.push_back(static_cast<void *>(const_cast<void **>(&buffer)));
      if (blocks > 0)
        driver().cuLaunchKernel(steps[index].kernel, unsigned(blocks), 1, 1,
                                warpsPerBlock * threadsPerWarp, 1, 1, 0, CUstream(stream),
                                arguments.data(), nullptr);
    });
    return true;
  }

  void callRoutine(int64_t index, void *const *buffers, const int64_t *values) override {
    const DfLaunchInfo &info = *launches[index];
    queue(index, [&] {
      steps[index].routines->queue({info, {buffers, size_t(info.buffer_count)}, values});
    });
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

  std::optional<DropoutStates> saveDropoutStates(const DfKey &key) override {
    return dropout ? dropout->getStates().save(key) : std::nullopt;
  }
  void restoreDropoutStates(const DfKey &key, const std::optional<DropoutStates> &states) override {
    if (dropout)
      dropout->getStates().restore(key, states);
  }

private:
  /// One of the two is null.
  struct Step {
    CUfunction kernel;
    Routines *routines;
  };

  /// Loads a library only if the module calls it.
  Routines &findRoutines(const DfLaunchInfo &launch) {
    std::string_view name = launch.kernel;
    auto get = [&](std::unique_ptr<Routines> &family, auto make) -> Routines & {
      return *(family ? family : family = make(stream));
    };
    for (const DfParameterInfo *parameter : std::span(launch.parameters, launch.parameter_count))
      if (parameter->name == std::string_view("ratio") && !dropout)
        dropout.emplace(stream);
    if (dropout && name.starts_with("cudnn_dropout"))
      return *dropout;
    if (name.starts_with("cudnn_rnn"))
      return get(recurrent, [&](Stream &own) { return makeRecurrent(own, dropout); });
    if (name.starts_with("cudnn_softmax"))
      return get(softmax, makeSoftmax);
    return name == "cublaslt_matmul" ? get(products, makeProducts)
                                     : get(convolutions, makeConvolutions);
  }

  void queue(int64_t index, auto action) {
    try {
      action();
    } catch (const Failure &cause) {
      fail(cause.status, "node ", quote(launches[index]->nodes), ": ", cause.what());
    }
  }

  /// First, so that the other members are destroyed in the stream's context.
  std::optional<ContextKeeper> closing;
  const DfDescriptor &descriptor;
  std::span<const DfLaunchInfo *const> launches;
  Stream stream;
  Owned<CUmodule> code;
  Block weights, faultsOnDevice;
  std::vector<DfFault> faults;
  std::unique_ptr<Routines> convolutions, products, recurrent, softmax;
  std::optional<Dropout> dropout;
  std::vector<Step> steps;

  // Of the current run.
  std::vector<void *> arguments;
};

} // namespace

const Stream &getStream(const Device &gpu) { return static_cast<const Gpu &>(gpu).getStream(); }

DropoutStates *findDropoutStates(Device &gpu) {
  return static_cast<Gpu &>(gpu).findDropoutStates();
}

} // namespace cuda

/// It makes no context, which would take some of the GPU's memory.
void checkCuda() {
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

std::unique_ptr<Device> openCuda(const Module &module, int gpu) {
  cuda::ContextKeeper keeper;
  return std::make_unique<cuda::Gpu>(module, gpu);
}

} // namespace dropforge::runtime
