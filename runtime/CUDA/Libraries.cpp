#include "runtime/CUDA/Libraries.h"

#include "runtime/CUDA/SharedLibrary.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <array>

namespace dropforge::runtime::cuda {
namespace {

/// The versions whose contracts the runtime follows.
constexpr int oldestDriver = 12000;
constexpr size_t oldestCudnn = 91002; // The attention of 9.10.0 and 9.10.1 is faulty.

void requireVersion(size_t found, size_t oldest) {
  if (found < oldest)
    fail(DF_DEVICE_FAILED, "has version ", found, ", but the oldest supported is ", oldest);
}

/// The newest major version of CUDA that both the driver and the runtime know: 12 or 13.
int getCudaMajor() {
  int version = 0;
  driver().cuDriverGetVersion.unchecked(&version);
  return std::min(version / 1000, 13);
}

/// `majors` are the versions of CUDA that will do, with the preferred one first.
CublasLt loadCublasLt(const std::vector<int> &majors) {
  std::vector<std::string> files;
  files.reserve(majors.size());
  for (int major : majors)
    files.push_back("libcublasLt.so." + std::to_string(major));
  CublasLt table = {};
  Library::search(files,
                  majors.front() == 12 ? "cuBLASLt 12: try 'pip install nvidia-cublas-cu12'"
                                       : "cuBLASLt 13: try 'pip install nvidia-cublas'",
                  [&](const Library &library) { DF_CUBLASLT_FUNCTIONS(DF_BIND) });
  return table;
}

/// Fails unless a copy of cuDNN is new enough, and suits the driver. `library` is its graph
/// library, which reports the versions.
void checkCudnn(const Library &library) {
  Cudnn table = {};
  DF_BIND(cudnnGetVersion)
  requireVersion(table.cudnnGetVersion.unchecked(), oldestCudnn);
  DF_BIND(cudnnGetCudartVersion)
  int major = int(table.cudnnGetCudartVersion.unchecked() / 1000);
  if (major > getCudaMajor())
    fail(DF_DEVICE_FAILED, "is for CUDA ", major, ", but the driver is for CUDA ", getCudaMajor());
  // cuDNN ends the process if it cannot load the cuBLASLt of its own version of CUDA.
  try {
    loadCublasLt({major});
  } catch (const Failure &cause) {
    fail(DF_DEVICE_FAILED, "lacks its cuBLASLt: ", cause.what());
  }
}

} // namespace

/// The wheels for CUDA 12 and 13 install the same files, so either overwrites the other.
std::string adviseInstalling(std::string_view package) {
  return "if PyTorch is installed, upgrade that to a build for this driver, since pip would "
         "overwrite its copy; if not, try 'pip install --upgrade " +
         std::string(package) + "-cu" + std::to_string(getCudaMajor()) + "'";
}

const Driver &driver() {
  static const Driver loaded = [] {
    Driver table = {};
    Library::search({"libcuda.so.1"}, "a GPU and its driver: install NVIDIA's driver, 525 or later",
                    [&](const Library &library) {
                      int version = 0;
                      DF_BIND(cuDriverGetVersion)
                      table.cuDriverGetVersion.unchecked(&version);
                      requireVersion(version, oldestDriver);
                      DF_DRIVER_FUNCTIONS(DF_BIND)
                    });
    return table;
  }();
  return loaded;
}

const Cudnn &cudnn() {
  static const Cudnn loaded = [] {
    Cudnn table = {};
    Library::search({"libcudnn.so.9"}, "cuDNN 9.10.2 or later: " + adviseInstalling("nvidia-cudnn"),
                    [&](const Library &library) {
                      library.inspectPart("libcudnn_graph.so.9", checkCudnn);
                      DF_CUDNN_FUNCTIONS(DF_BIND)
                      table.library = library;
                      library.loadParts({"libcudnn_graph.so.9", "libcudnn_ops.so.9",
                                         "libcudnn_cnn.so.9", "libcudnn_adv.so.9",
                                         "libcudnn_heuristic.so.9",
                                         "libcudnn_engines_precompiled.so.9",
                                         "libcudnn_engines_runtime_compiled.so.9"});
                    });
    return table;
  }();
  return loaded;
}

const CublasLt &cublasLt() {
  static const CublasLt loaded =
      loadCublasLt(getCudaMajor() == 13 ? std::vector{13, 12} : std::vector{12});
  return loaded;
}

void loadNvrtc() {
  bool isOld = cudnn().cudnnGetCudartVersion.unchecked() < 13000;
  Library::search({isOld ? "libnvrtc.so.12" : "libnvrtc.so.13"},
                  isOld ? "NVRTC 12: try 'pip install nvidia-cuda-nvrtc-cu12'"
                        : "NVRTC 13: try 'pip install nvidia-cuda-nvrtc'",
                  [](const Library &) {});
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
