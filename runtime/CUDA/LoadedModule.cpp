#include "runtime/CUDA/LoadedModule.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <tuple>

namespace dropforge::runtime::cuda {

Owned<CUmodule> loadPtx(const char *ptx) {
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

LoadedModule::LoadedModule(const DfDescriptor &descriptor, const Stream &stream) {
  if (std::stoi(descriptor.gpu_architecture + std::string_view("sm_").size()) >
      stream.getArchitecture())
    fail(DF_DEVICE_FAILED, "the module is for ", descriptor.gpu_architecture, ", but the ",
         stream.getGpuName(), " is sm_", stream.getArchitecture(),
         "; compile it for an older GPU with ", fixIt(OptionId::gpuArchitecture));
  code = loadPtx(descriptor.ptx);
  for (const DfLaunchInfo *launch : std::span(descriptor.launches, descriptor.launch_count)) {
    CUfunction kernel = nullptr;
    if (launch->routine == DF_NO_ROUTINE)
      driver().cuModuleGetFunction(&kernel, code, launch->kernel);
    kernels.push_back(kernel);
  }
  // From a training module's ONNX file on, the weights serve only its exports.
  bool hasOnnx = descriptor.training && descriptor.training->onnx_bytes > 0;
  weights = stream.getContext().allocate(
      hasOnnx ? descriptor.training->onnx_offset : descriptor.weight_bytes, [] {});
  stream.copyIn(weights.getData(), descriptor.weights, weights.getSize());
  stream.wait(); // Other sessions' streams do not follow this one.
}

std::shared_ptr<const LoadedModule> LoadedModule::open(const DfDescriptor &descriptor,
                                                       const Stream &stream) {
  // A session keeps its module mapped, so the addresses are unique while an entry has an owner.
  using Key = std::tuple<const void *, const void *, int>;
  static std::map<Key, std::weak_ptr<const LoadedModule>> loaded;
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::erase_if(loaded, [](const auto &entry) { return entry.second.expired(); });
  auto &entry = loaded[{descriptor.ptx, descriptor.weights, stream.getContext().getOrdinal()}];
  std::shared_ptr<const LoadedModule> module = entry.lock();
  if (!module) {
    module.reset(new LoadedModule(descriptor, stream));
    entry = module;
  }
  return module;
}

} // namespace dropforge::runtime::cuda
