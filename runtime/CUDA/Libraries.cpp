#include "runtime/CUDA/Libraries.h"

#include "runtime/Failure.h"

#include <array>
#include <filesystem>
#include <vector>

#include <dlfcn.h>
#include <glob.h>

namespace dropforge::runtime::cuda {
namespace {

namespace fs = std::filesystem;

/// The versions whose contracts the runtime follows.
constexpr int oldestDriver = 13000;
constexpr size_t oldestCudnn = 91900;

/// Patterns for the folders of NVIDIA's pip packages: beside this code, which may be in one of
/// Python's, and in the active environment.
std::vector<std::string> listFolders() {
  std::vector<std::string> folders;
  if (Dl_info self = {}; dladdr(reinterpret_cast<void *>(&listFolders), &self) && self.dli_fname)
    folders.push_back(fs::path(self.dli_fname).parent_path() / "../nvidia/*/lib");
  for (const char *variable : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (const char *prefix = std::getenv(variable))
      folders.push_back(fs::path(prefix) / "lib/python3*/site-packages/nvidia/*/lib");
  const char *toolkit = std::getenv("CUDA_HOME");
  folders.push_back(fs::path(toolkit ? toolkit : "/usr/local/cuda") / "lib64");
  return folders;
}

class Library {
public:
  /// A test names its stand-in explicitly. It is never a fallback.
  Library(const char *file, const char *advice) : file(file), advice(advice) {
    if (const char *standIn = std::getenv("DROPFORGE_CUDA_STAND_IN")) {
      handle = dlopen(standIn, RTLD_NOW | RTLD_LOCAL);
      findInStandIn = handle ? reinterpret_cast<Finder *>(dlsym(handle, "findStandIn")) : nullptr;
      if (!findInStandIn)
        fail(DF_DEVICE_FAILED, "DROPFORGE_CUDA_STAND_IN names no stand-in: ", dlerror());
      return;
    }
    handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    std::string reason = handle ? "" : dlerror();
    for (const std::string &folder : listFolders()) {
      glob_t found = {};
      if (!handle && glob((folder + "/" + file).c_str(), 0, nullptr, &found) == 0)
        handle = dlopen(found.gl_pathv[0], RTLD_NOW | RTLD_LOCAL);
      globfree(&found);
    }
    if (!handle)
      fail(DF_DEVICE_FAILED, "the module is for cuda, but ", file, " cannot be loaded (", reason,
           "); ", advice);
  }

  template <typename Signature>
  void bind(Function<Signature> &function, const char *name) const {
    function = {
        reinterpret_cast<Signature *>(findInStandIn ? findInStandIn(name) : dlsym(handle, name)),
        name};
    if (!function.unchecked)
      fail(DF_DEVICE_FAILED, file, " is too old, since it lacks ", name, "; ", advice);
  }

  void requireVersion(size_t found, size_t oldest) const {
    if (found < oldest)
      fail(DF_DEVICE_FAILED, file, " has version ", found, ", but the oldest supported is ", oldest,
           "; ", advice);
  }

  /// cuDNN ends the process if it lacks one of its parts.
  void requireBeside(void *function, std::string_view part) const {
    Dl_info own = {};
    if (findInStandIn || !dladdr(function, &own))
      return;
    if (fs::path path = fs::path(own.dli_fname).replace_filename(part); !fs::exists(path))
      fail(DF_DEVICE_FAILED, path.string(), " is missing; ", advice);
  }

private:
  using Finder = void *(const char *);

  const char *file, *advice;
  void *handle = nullptr; ///< It is never closed: these libraries have threads of their own.
  Finder *findInStandIn = nullptr;
};

// The headers define some names as macros for versioned ones, which this expands before it quotes.
#define QUOTE(name) #name
#define BIND(function) library.bind(table.function, QUOTE(function));

} // namespace

const Driver &driver() {
  static const Driver loaded = [] {
    Library library("libcuda.so.1", "install NVIDIA's driver, version 580 or later");
    Driver table = {};
    DF_DRIVER_FUNCTIONS(BIND)
    int version = 0;
    table.cuDriverGetVersion.unchecked(&version);
    library.requireVersion(version, oldestDriver);
    return table;
  }();
  return loaded;
}

const Cudnn &cudnn() {
  static const Cudnn loaded = [] {
    Library library("libcudnn.so.9", "install cuDNN 9, as with 'pip install nvidia-cudnn-cu13'");
    Cudnn table = {};
    DF_CUDNN_FUNCTIONS(BIND)
    for (std::string part :
         {"graph", "ops", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"})
      library.requireBeside(reinterpret_cast<void *>(table.cudnnCreate.unchecked),
                            "libcudnn_" + part + ".so.9");
    library.requireVersion(table.cudnnGetVersion.unchecked(), oldestCudnn);
    return table;
  }();
  return loaded;
}

const CublasLt &cublasLt() {
  static const CublasLt loaded = [] {
    Library library("libcublasLt.so.13", "install CUDA 13, as with 'pip install nvidia-cublas'");
    CublasLt table = {};
    DF_CUBLASLT_FUNCTIONS(BIND)
    return table;
  }();
  return loaded;
}

void check(CUresult status, const char *function) {
  if (status == CUDA_SUCCESS)
    return;
  const char *text = nullptr;
  driver().cuGetErrorString.unchecked(status, &text);
  fail(status == CUDA_ERROR_OUT_OF_MEMORY ? DF_OUT_OF_RESOURCES : DF_DEVICE_FAILED, function,
       " failed: ", text ? text : "an unknown error", " (", int(status), ")");
}

void check(cudnnStatus_t status, const char *function) {
  if (status == CUDNN_STATUS_SUCCESS)
    return;
  std::array<char, 512> reason = {};
  cudnn().cudnnGetLastErrorString.unchecked(reason.data(), reason.size());
  fail(DF_DEVICE_FAILED, function, " failed: ", cudnn().cudnnGetErrorString.unchecked(status), " ",
       reason.data());
}

void check(cublasStatus_t status, const char *function) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(DF_DEVICE_FAILED, function,
         " failed: ", cublasLt().cublasLtGetStatusString.unchecked(status));
}

} // namespace dropforge::runtime::cuda
