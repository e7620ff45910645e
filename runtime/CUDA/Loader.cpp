#include "runtime/CUDA/Loader.h"

#include "runtime/Failure.h"

#include <filesystem>
#include <vector>

#include <dlfcn.h>
#include <glob.h>

namespace dropforge::runtime::cuda {

namespace fs = std::filesystem;

/// Patterns for the folders of NVIDIA's pip packages: beside this code, which may be in one of
/// Python's, and in the active environment.
static std::vector<std::string> listFolders() {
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

/// A test names its stand-in explicitly. It is never a fallback.
Loader::Loader(const char *file, const char *advice) : file(file), advice(advice) {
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

void *Loader::find(const char *name) const {
  if (void *function = findInStandIn ? findInStandIn(name) : dlsym(handle, name))
    return function;
  fail(DF_DEVICE_FAILED, file, " is too old, since it lacks ", name, "; ", advice);
}

void Loader::requireVersion(size_t found, size_t oldest) const {
  if (found < oldest)
    fail(DF_DEVICE_FAILED, file, " has version ", found, ", but the oldest supported is ", oldest,
         "; ", advice);
}

void Loader::requireBeside(void *function, std::string_view part) const {
  Dl_info own = {};
  if (findInStandIn || !dladdr(function, &own))
    return;
  if (fs::path path = fs::path(own.dli_fname).replace_filename(part); !fs::exists(path))
    fail(DF_DEVICE_FAILED, path.string(), " is missing; ", advice);
}

} // namespace dropforge::runtime::cuda
