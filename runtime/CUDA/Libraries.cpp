#include "runtime/CUDA/Libraries.h"

#include "runtime/CUDA/Loader.h"
#include "runtime/Failure.h"

#include <array>

namespace dropforge::runtime::cuda {
namespace {

/// The versions whose contracts the runtime follows.
constexpr int oldestDriver = 13000;
constexpr size_t oldestCudnn = 91900;

} // namespace

const Driver &driver() {
  static const Driver loaded = [] {
    Loader loader("libcuda.so.1", "install NVIDIA's driver, version 580 or later");
    Driver table = {};
    DF_DRIVER_FUNCTIONS(DF_BIND)
    int version = 0;
    table.cuDriverGetVersion.unchecked(&version);
    loader.requireVersion(version, oldestDriver);
    return table;
  }();
  return loaded;
}

const Cudnn &cudnn() {
  static const Cudnn loaded = [] {
    Loader loader("libcudnn.so.9", "install cuDNN 9, as with 'pip install nvidia-cudnn-cu13'");
    Cudnn table = {};
    DF_CUDNN_FUNCTIONS(DF_BIND)
    for (std::string part :
         {"graph", "ops", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"})
      loader.requireBeside(reinterpret_cast<void *>(table.cudnnCreate.unchecked),
                           "libcudnn_" + part + ".so.9");
    loader.requireVersion(table.cudnnGetVersion.unchecked(), oldestCudnn);
    return table;
  }();
  return loaded;
}

const CublasLt &cublasLt() {
  static const CublasLt loaded = [] {
    Loader loader("libcublasLt.so.13", "install CUDA 13, as with 'pip install nvidia-cublas'");
    CublasLt table = {};
    DF_CUBLASLT_FUNCTIONS(DF_BIND)
    return table;
  }();
  return loaded;
}

template <>
void check(CUresult status, const char *function) {
  if (status == CUDA_SUCCESS)
    return;
  const char *text = nullptr;
  driver().cuGetErrorString.unchecked(status, &text);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY ? DF_OUT_OF_RESOURCES : DF_DEVICE_FAILED, function,
       " failed: ", text ? text : "an unknown error", " (", int(status), ")");
}

template <>
void check(cudnnStatus_t status, const char *function) {
  if (status == CUDNN_STATUS_SUCCESS)
    return;
  std::array<char, 512> reason = {};
  cudnn().cudnnGetLastErrorString.unchecked(reason.data(), reason.size());
  fail(DF_DEVICE_FAILED, function, " failed: ", cudnn().cudnnGetErrorString.unchecked(status), " ",
       reason.data());
}

template <>
void check(cublasStatus_t status, const char *function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(DF_DEVICE_FAILED, function,
         " failed: ", cublasLt().cublasLtGetStatusString.unchecked(status));
}

} // namespace dropforge::runtime::cuda
