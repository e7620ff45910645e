#include "runtime/CUDA/SharedLibrary.h"

#include "runtime/Failure.h"

#include <memory>
#include <set>

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

namespace dropforge::runtime::cuda {

namespace fs = std::filesystem;

fs::path findOwnFile() {
  Dl_info symbol = {};
  link_map *map = nullptr;
  dladdr1(reinterpret_cast<void *>(&findOwnFile), &symbol, reinterpret_cast<void **>(&map),
          RTLD_DL_LINKMAP);
  // The link map of the main program has an empty name.
  std::error_code error;
  return map && *map->l_name ? map->l_name : fs::read_symlink("/proc/self/exe", error);
}

/// Patterns for the folders of NVIDIA's pip packages and of the toolkit.
static std::vector<std::string> listFolders() {
  std::vector<std::string> folders;
  // Python's extension lies in site-packages/dropforge, and the commands and the C library one
  // folder below that.
  for (const char *packages : {"..", "../.."})
    folders.push_back(findOwnFile().parent_path() / packages / "nvidia/*/lib");
  for (const char *variable : {"VIRTUAL_ENV", "CONDA_PREFIX"})
    if (const char *prefix = std::getenv(variable))
      folders.push_back(fs::path(prefix) / "lib/python3*/site-packages/nvidia/*/lib");
  const char *toolkit = std::getenv("CUDA_HOME");
  folders.push_back(fs::path(toolkit ? toolkit : "/usr/local/cuda") / "lib64");
  return folders;
}

/// The names to give `dlopen`, in order. The bare names come first, since they find a copy that is
/// already loaded, or else the system's.
static std::vector<std::string> listCandidates(const std::vector<std::string> &files) {
  std::vector<std::string> candidates = files;
  for (const std::string &folder : listFolders())
    for (const std::string &file : files) {
      glob_t found = {};
      if (glob((fs::path(folder) / file).c_str(), 0, nullptr, &found) == 0)
        candidates.insert(candidates.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
      globfree(&found);
    }
  return candidates;
}

static std::string getPath(void *handle) {
  link_map *map = nullptr;
  dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&map));
  return map->l_name;
}

/// Null unless the process has loaded that library already.
static void *findLoaded(const char *name) {
  void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle)
    dlclose(handle);
  return handle;
}

void Library::search(const std::vector<std::string> &files, std::string_view advice,
                     const std::function<void(const Library &)> &accept) {
  // The tests' simulated GPU is used only if this variable names it, and never as a fallback.
  const char *standIn = std::getenv("DROPFORGE_CUDA_STAND_IN");
  std::string rejections, absence;
  std::set<fs::path> seen;
  for (const std::string &name :
       standIn ? std::vector<std::string>{standIn} : listCandidates(files)) {
    Library library;
    library.handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (standIn && library.handle)
      library.findInStandIn = reinterpret_cast<Finder *>(dlsym(library.handle, "findStandIn"));
    if (standIn && !library.findInStandIn)
      fail(DF_DEVICE_FAILED, "DROPFORGE_CUDA_STAND_IN names no stand-in: ", dlerror());
    if (!library.handle) {
      (name.find('/') == std::string::npos ? absence : rejections).append(dlerror()).append("; ");
      continue;
    }
    std::error_code error;
    std::string path = getPath(library.handle);
    try {
      // An accepted library is never closed, since NVIDIA's libraries start threads of their own.
      if (seen.insert(fs::canonical(path, error)).second)
        return accept(library);
    } catch (const Failure &reason) {
      rejections += printable(path) + " " + reason.what() + "; ";
    }
    if (!standIn)
      dlclose(library.handle);
  }
  std::string reasons = rejections.empty() ? absence : rejections;
  reasons.resize(reasons.size() - 2);
  // The advice comes first, since a DfError truncates a long message.
  fail(DF_DEVICE_FAILED, "cuda needs ", advice, " (", reasons, ")");
}

void *Library::findIfAny(const char *name) const {
  return findInStandIn ? findInStandIn(name) : dlsym(handle, name);
}

void *Library::find(const char *name) const {
  if (void *function = findIfAny(name))
    return function;
  fail(DF_DEVICE_FAILED, "is too old, since it lacks ", name);
}

std::string Library::locatePart(std::string_view part) const {
  fs::path path = fs::path(getPath(handle)).replace_filename(part);
  if (std::error_code error; !fs::exists(path, error))
    fail(DF_DEVICE_FAILED, "has no ", part, " beside it");
  return path;
}

void Library::inspectPart(std::string_view part,
                          const std::function<void(const Library &)> &inspect) const {
  if (findInStandIn)
    return inspect(*this);
  std::string path = locatePart(part);
  if (void *loaded = findLoaded(std::string(part).c_str());
      loaded && loaded != findLoaded(path.c_str()))
    fail(DF_DEVICE_FAILED, "cannot be mixed with ", printable(getPath(loaded)),
         ", which this process has loaded");
  Library apart;
  if (!findLoaded(path.c_str()))
    apart.handle = dlmopen(LM_ID_NEWLM, path.c_str(), RTLD_LAZY);
  // glibc allows a process only a few namespaces, so fall back to the default one.
  if (!apart.handle)
    apart.handle = dlopen(path.c_str(), RTLD_LAZY);
  if (!apart.handle)
    fail(DF_DEVICE_FAILED, "cannot load a part of itself: ", dlerror());
  std::unique_ptr<void, int (*)(void *)> closer(apart.handle, dlclose);
  inspect(apart);
}

void Library::loadParts(std::initializer_list<std::string_view> parts) const {
  if (findInStandIn)
    return;
  // All are located first, since there is no way back once one is loaded.
  std::vector<std::string> paths;
  for (std::string_view part : parts)
    paths.push_back(locatePart(part));
  for (const std::string &path : paths)
    if (!dlopen(path.c_str(), RTLD_LAZY))
      fail(DF_DEVICE_FAILED, "cannot load a part of itself: ", dlerror());
}

} // namespace dropforge::runtime::cuda
