#include "runtime/CUDA/CudnnGraphs.h"

#include "runtime/Failure.h"

#include <algorithm>

#include <dlfcn.h>

namespace dropforge::runtime::cuda {

/// The runtime may be a library in the prefix's folder of libraries, a command in its `bin`, or
/// Python's extension, in a wheel or in the prefix. The bare name serves a program that links the
/// runtime statically.
static decltype(makeDropforgePlanner) *loadFrontend() {
  constexpr std::string_view file = "libdropforge-cudnn-" DROPFORGE_VERSION ".so";
  std::error_code error;
  std::filesystem::path own = std::filesystem::canonical(findOwnFile(), error).parent_path();
  std::string reason;
  for (const std::filesystem::path &folder :
       {own, own / ".." / DROPFORGE_LIBDIR, own / "../lib", own / "lib", own / "../../..", {}}) {
    if (!folder.empty() && (own.empty() || !std::filesystem::exists(folder / file, error)))
      continue;
    if (void *library = dlopen((folder / file).c_str(), RTLD_NOW | RTLD_LOCAL))
      if (void *function = dlsym(library, "makeDropforgePlanner"))
        return reinterpret_cast<decltype(makeDropforgePlanner) *>(function);
    reason = dlerror();
    break;
  }
  fail(DF_DEVICE_FAILED, "cuda needs ", file,
       " for convolutions and attention: copy it from the folder of Dropforge's libraries to ",
       printable(own.string()), ", or put it on the library path (", printable(reason), ")");
}

CudnnGraphs::CudnnGraphs(Stream &stream) {
  static auto *const makePlanner = loadFrontend();
  planner.reset(makePlanner(stream.getCudnn(), stream.getArchitecture(), findInCudnn));
}

std::string CudnnGraphs::getError() const {
  std::string message = planner->getError();
  std::ranges::replace(message, '\n', ' ');
  return printable(message);
}

void CudnnGraphs::queue(const GraphPlan &plan, std::span<const void *const> buffers,
                        void *workspace) const {
  if (!plan.execute(buffers.data(), workspace))
    fail(DF_DEVICE_FAILED, "cudnnBackendExecute failed: ", getError());
}

TensorLayout makeDenseLayout(std::span<const int64_t> sizes) {
  TensorLayout layout = {std::ssize(sizes)};
  int64_t stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0; stride *= sizes[axis]) {
    layout.sizes[axis] = sizes[axis];
    layout.strides[axis] = stride;
  }
  return layout;
}

} // namespace dropforge::runtime::cuda
